// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cpu-tile,tenfold-cpu-vectorize | filecheck %s

// CHECK-LABEL: @whole_vectors_then_a_narrow_tail
// CHECK:       scf.for %{{\w+}} = %start to %whole step %c16 {
// CHECK-NEXT:    %[[A:\w+]] = vector.transfer_read {{.*}} {in_bounds = [true]}
// CHECK-NEXT:    %[[S:\w+]] = vector.broadcast %s : f32 to vector<16xf32>
// CHECK-NEXT:    arith.mulf %[[A]], %[[S]] : vector<16xf32>
// CHECK:       scf.for %{{\w+}} = %whole to %stop step %c8 {
// CHECK-NOT:     in_bounds
// CHECK:       scf.reduce
func.func @whole_vectors_then_a_narrow_tail(%x: memref<?xf32>, %s: f32, %n: index) {
  tenfold.kernel (%i) in (%n) {
    %a = tenfold.load %x[%i] : memref<?xf32>
    %b = arith.mulf %a, %s : f32
    tenfold.store %b, %x[%i] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @unused_lanes_pass_a_check
// CHECK:       %[[USED:\w+]] = vector.create_mask
// CHECK-NEXT:  %[[UNUSED:\w+]] = tenfold.invert %[[USED]]
// CHECK-NEXT:  %[[OK:\w+]] = tenfold.bitwise_or %{{\w+}}, %[[UNUSED]]
// CHECK-NEXT:  tenfold.check %[[OK]]
func.func @unused_lanes_pass_a_check(%x: memref<?xi1>, %n: index) {
  tenfold.kernel (%i) in (%n) {
    %a = tenfold.load %x[%i] : memref<?xi1>
    tenfold.check %a else ValueError "bad" : i1
  }
  return
}

// CHECK-LABEL: @unused_lanes_do_not_join_a_fold
// CHECK:       scf.for %{{\w+}} = %whole to %m step %c8 iter_args(%[[OLD:\w+]] =
// CHECK:         %[[NEW:\w+]] = tenfold.maximum %[[OLD]]
// CHECK:         %[[USED:\w+]] = vector.create_mask
// CHECK-NEXT:    tenfold.select %[[USED]], %[[NEW]], %[[OLD]]
// CHECK:       tenfold.reduce maximum %{{\w+}} [0] : vector<8xf32>
func.func @unused_lanes_do_not_join_a_fold(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel () in () {
    %s = tenfold.kernel maximum (%j) in (%m) {
      %a = tenfold.load %x[%j] : memref<?xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[0] : memref<?xf32>
  }
  return
}
