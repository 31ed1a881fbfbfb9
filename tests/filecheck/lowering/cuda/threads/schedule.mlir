// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cuda-schedule | filecheck %s
// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cuda-schedule,tenfold-cuda-vectorize | filecheck %s --check-prefix=VECTOR

// CHECK-LABEL:  @halves
// CHECK:        } {iterator = #tenfold.parallel, vector = #tenfold.width<8>, threads = #tenfold.group<alone>}
// VECTOR-LABEL: @halves
// VECTOR:       vector.transfer_read {{.*}} vector<8xf16>
// VECTOR:       } {iterator = #tenfold.parallel, threads = #tenfold.group<alone>}
func.func @halves(%x: memref<?xf16>, %y: memref<?xf16>, %n: index) {
  tenfold.kernel (%i) in (%n) {
    %a = tenfold.load %x[%i] : memref<?xf16>
    tenfold.store %a, %y[%i] : memref<?xf16>
  }
  return
}

// CHECK-LABEL: @row_sums
// CHECK:         } {iterator = #tenfold.reduction<add>, vector = #tenfold.width<8>}
// CHECK:       } {iterator = #tenfold.parallel, threads = #tenfold.group<adjacent>}
func.func @row_sums(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    %s = tenfold.kernel add (%j) in (%m) {
      %a = tenfold.load %x[%m * %i + %j] : memref<?xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @column_sums
// CHECK:         } {iterator = #tenfold.reduction<add>}
// CHECK:       } {iterator = #tenfold.parallel, vector = #tenfold.width<4>, threads = #tenfold.group<interleaved>}
func.func @column_sums(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    %s = tenfold.kernel add (%j) in (%m) {
      %a = tenfold.load %x[%i + %n * %j] : memref<?xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<?xf32>
  }
  return
}

// A product of floats keeps its order, but a thread group can still share the loads and stores.
// CHECK-LABEL: @running_product
// CHECK:       threads = #tenfold.group<adjacent>
func.func @running_product(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    tenfold.kernel sequential (%j) in (%m) {
      %a = tenfold.load %x[%m * %i + %j] : memref<?xf32>
      %p = tenfold.running multiply %a : f32
      tenfold.store %p, %y[%m * %i + %j] : memref<?xf32>
    }
  }
  return
}

// The groups of one block would meet different numbers of barriers.
// CHECK-LABEL: @scans_of_different_lengths
// CHECK:       threads = #tenfold.group<alone>
func.func @scans_of_different_lengths(%x: memref<?x?xi32>, %y: memref<?x?xi32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = tenfold.constant 0 : i32
  scf.for %i = %c0 to %n step %c1 {
    %last = scf.for %j = %c0 to %i step %c1 iter_args(%total = %zero) -> (i32) {
      %a = memref.load %x[%i, %j] : memref<?x?xi32>
      %next = tenfold.add %total, %a : i32
      memref.store %next, %y[%i, %j] : memref<?x?xi32>
      scf.yield %next : i32
    }
  } {iterator = #tenfold.parallel}
  return
}
