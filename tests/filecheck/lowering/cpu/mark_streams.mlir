// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cpu-tile,tenfold-cpu-vectorize,tenfold-cpu-mark-streams{nest_bytes=1200} | filecheck %s

// CHECK-LABEL: @the_main_loop_of_one_row
// CHECK:       } {stores = #tenfold.nontemporal<100>
// CHECK-NOT:   #tenfold.nontemporal
func.func @the_main_loop_of_one_row(%x: memref<?xf32>, %y: memref<?xf64>, %n: index) {
  tenfold.kernel (%i) in (%n) {
    %a = tenfold.load %x[%i] : memref<?xf32>
    %b = tenfold.convert %a : f32 -> f64
    tenfold.store %b, %y[%i] : memref<?xf64>
  }
  return
}

// The row that is read again and again does not count towards the size.
// CHECK-LABEL: @the_tails_of_many_rows_too
// CHECK:       } {stores = #tenfold.nontemporal<300>
// CHECK:       } {stores = #tenfold.nontemporal<300>
func.func @the_tails_of_many_rows_too(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %a = tenfold.load %x[%j] : memref<?xf32>
    tenfold.store %a, %y[%n * %i + %j] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @not_in_place_nor_beside_costly_work
// CHECK-NOT:   #tenfold.nontemporal
func.func @not_in_place_nor_beside_costly_work(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) {
  tenfold.kernel (%i) in (%n) {
    %a = tenfold.load %x[%i] : memref<?xf32>
    %b = tenfold.negative %a : f32
    tenfold.store %b, %x[%i] : memref<?xf32>
  }
  tenfold.kernel (%i) in (%n) {
    %a = tenfold.load %x[%i] : memref<?xf32>
    %b = tenfold.tanh %a : f32
    tenfold.store %b, %y[%i] : memref<?xf32>
  }
  return
}
