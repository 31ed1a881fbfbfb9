// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cpu-tile,tenfold-cpu-vectorize,tenfold-cpu-narrow-counts | filecheck %s

// CHECK:      scf.for %block = {{.*}} step %c4096 {{.*}} -> (vector<32xi32>)
// CHECK:        %[[BYTES:\w+]] = scf.for %j = %block to %stop {{.*}} -> (vector<32xui8>)
// CHECK:          tenfold.convert %{{\w+}} : vector<32xi1> -> vector<32xui8>
// CHECK:        tenfold.convert %[[BYTES]] : vector<32xui8> -> vector<32xi32>
func.func @count(%x: memref<?xi1>, %y: memref<?xi32>, %m: index) {
  tenfold.kernel () in () {
    %s = tenfold.kernel add (%j) in (%m) {
      %a = tenfold.load %x[%j] : memref<?xi1>
      %one = tenfold.convert %a : i1 -> i32
      tenfold.yield %one : i32
    }
    tenfold.store %s, %y[0] : memref<?xi32>
  }
  return
}

// CHECK-LABEL: @bytes
// CHECK:       tenfold.convert %{{\w+}} : vector<[[N:\d+]]xui8> -> vector<[[N]]xui16>
// CHECK:       tenfold.convert %{{\w+}} : vector<[[N]]xui16> -> vector<[[N]]xi32>
func.func @bytes(%x: memref<?xui8>, %y: memref<?xi32>, %m: index) {
  tenfold.kernel () in () {
    %s = tenfold.kernel add (%j) in (%m) {
      %a = tenfold.load %x[%j] : memref<?xui8>
      %wide = tenfold.convert %a : ui8 -> i32
      tenfold.yield %wide : i32
    }
    tenfold.store %s, %y[0] : memref<?xi32>
  }
  return
}

// CHECK-LABEL: @wider_terms_could_overflow
// CHECK-NOT:   %block
func.func @wider_terms_could_overflow(%x: memref<?xi16>, %y: memref<?xi32>, %m: index) {
  tenfold.kernel () in () {
    %s = tenfold.kernel add (%j) in (%m) {
      %a = tenfold.load %x[%j] : memref<?xi16>
      %wide = tenfold.convert %a : i16 -> i32
      tenfold.yield %wide : i32
    }
    tenfold.store %s, %y[0] : memref<?xi32>
  }
  return
}
