// RUN: tenfold-opt %s -p tenfold-form-kernels,tenfold-order-axes | filecheck %s

// CHECK-LABEL: @broadcasts_and_views_become_addresses
// CHECK-NEXT:  tenfold.kernel (%i, %j) in (4, 8) {
// CHECK-NEXT:    %[[A:\w+]] = tenfold.load %x[-2 * %j + 15]
// CHECK-NEXT:    %[[B:\w+]] = tenfold.multiply %[[A]], %s : f32
// CHECK-NEXT:    tenfold.store %[[B]], %y[8 * %i + %j]
// CHECK-NEXT:  }
// CHECK-NEXT:  return
func.func @broadcasts_and_views_become_addresses(%x: memref<16xf32>, %s: f32, %y: memref<4x8xf32>) {
  %v = tenfold.view %x : memref<16xf32> -> memref<8xf32, strided<[-2], offset: 15>>
  %a = tenfold.read %v : memref<8xf32, strided<[-2], offset: 15>>
  %b = tenfold.broadcast %a : tensor<8xf32> -> tensor<4x8xf32>
  %c = tenfold.broadcast %s : f32 -> tensor<4x8xf32>
  %d = tenfold.multiply %b, %c : tensor<4x8xf32>
  tenfold.write %d, %y : memref<4x8xf32>
  return
}

// CHECK-LABEL: @a_check_stays_after_an_earlier_write
// CHECK:       tenfold.store
// CHECK-NEXT:  }
// CHECK-NEXT:  tenfold.check %ok else ValueError "bad" : i1
func.func @a_check_stays_after_an_earlier_write(%x: memref<8xf32>, %s: f32, %ok: i1) {
  %a = tenfold.broadcast %s : f32 -> tensor<8xf32>
  tenfold.write %a, %x : memref<8xf32>
  tenfold.check %ok else ValueError "bad" : i1
  return
}

// CHECK-LABEL: @a_view_of_a_value_moves_into_the_load
// CHECK-NEXT:  tenfold.kernel (%i) in (8) {
// CHECK-NEXT:    %[[TOP:\w+]] = tenfold.kernel maximum (%j) in (9) {
// CHECK-NEXT:      tenfold.load %x[%i + -8 * %j + 64]
// CHECK-NEXT:      %[[E:\w+]] = tenfold.exp
// CHECK-NEXT:      tenfold.yield %[[E]]
// CHECK:         tenfold.store %[[TOP]], %y[%i]
func.func @a_view_of_a_value_moves_into_the_load(%x: memref<9x8xf32>, %y: memref<8xf32>) {
  %a = tenfold.read %x : memref<9x8xf32>
  %e = tenfold.exp %a : tensor<9x8xf32>
  %t = tenfold.reindex %e [-1 * d1 + 8, d0] : tensor<9x8xf32> -> tensor<8x9xf32>
  %m = tenfold.reduce maximum %t [1] : tensor<8x9xf32>
  tenfold.write %m, %y : memref<8xf32>
  return
}

// CHECK-LABEL: @a_tiny_reduction_is_written_out
// CHECK:         tenfold.load %x[2 * %i]
// CHECK-NEXT:    tenfold.load %x[2 * %i + 1]
// CHECK-NEXT:    tenfold.maximum
func.func @a_tiny_reduction_is_written_out(%x: memref<9x2xf32>, %y: memref<9xf32>) {
  %a = tenfold.read %x : memref<9x2xf32>
  %m = tenfold.reduce maximum %a [1] : tensor<9x2xf32>
  tenfold.write %m, %y : memref<9xf32>
  return
}

// CHECK-LABEL: @only_a_scan_s_own_axis_is_sequential
// CHECK-NEXT:  tenfold.kernel (%i) in (8) {
// CHECK-NEXT:    tenfold.kernel sequential (%j) in (9) {
// CHECK:           tenfold.running add
func.func @only_a_scan_s_own_axis_is_sequential(%x: memref<9x8xf32>, %y: memref<9x8xf32>) {
  %a = tenfold.read %x : memref<9x8xf32>
  %s = tenfold.scan add %a [0] : tensor<9x8xf32>
  tenfold.write %s, %y : memref<9x8xf32>
  return
}

// Rows may collide, so they go in order; the columns of a row cannot.
// CHECK-LABEL: @scattered_rows
// CHECK-NEXT:  tenfold.kernel (%i) in (8) {
// CHECK-NEXT:    tenfold.kernel sequential (%j) in (20) {
// CHECK:           %[[ROW:\w+]] = tenfold.clamp %{{\w+}} below 5
// CHECK-NEXT:      tenfold.store add %s, %x[8 * %[[ROW]] + %i]
func.func @scattered_rows(%x: memref<5x8xf32>, %rows: memref<20x1xi64>, %s: f32) {
  %r = tenfold.read %rows : memref<20x1xi64>
  %i = tenfold.broadcast %r : tensor<20x1xi64> -> tensor<20x8xi64>
  %j = tenfold.iota 1 : tensor<20x8xi64>
  %v = tenfold.broadcast %s : f32 -> tensor<20x8xf32>
  tenfold.scatter add %v, %x[%i, %j] : memref<5x8xf32> -> tensor<20x8xf32>
  return
}

// Once kernels are merged, the row of a lone element may be computed from its axis.
// CHECK-LABEL: @scattered_element
// CHECK-NEXT:  tenfold.kernel sequential (%i) in (1) {
func.func @scattered_element(%x: memref<5x1xf32>, %row: i64, %s: f32) {
  %i = tenfold.broadcast %row : i64 -> tensor<1x1xi64>
  %j = tenfold.iota 1 : tensor<1x1xi64>
  %v = tenfold.broadcast %s : f32 -> tensor<1x1xf32>
  tenfold.scatter add %v, %x[%i, %j] : memref<5x1xf32> -> tensor<1x1xf32>
  return
}

// One loop finds the extreme and its index, which counts in C order.
// CHECK-LABEL: @arg_reduction
// CHECK:       %{{\w+}}, %[[FIRST:\w+]] = tenfold.kernel minimum index (%[[I:\w+]]) in (40) {
// CHECK-NEXT:    %[[A:\w+]] = tenfold.load %x[%[[I]]]
// CHECK-NEXT:    %[[AT:\w+]] = tenfold.position [%[[I]]]
// CHECK-NEXT:    tenfold.yield %[[A]], %[[AT]] : f64, i64
// CHECK:       tenfold.store %[[FIRST]], %y[0]
func.func @arg_reduction(%x: memref<5x8xf64>, %y: memref<i64>) {
  %a = tenfold.read %x : memref<5x8xf64>
  %i = tenfold.arg_reduce minimum %a [0, 1] : tensor<5x8xf64> -> i64
  tenfold.write %i, %y : memref<i64>
  return
}

// The first true element ends the search.
// CHECK-LABEL: @arg_reduction_of_bools
// CHECK:       tenfold.kernel search minimum (%{{\w+}}) in (40) {
// CHECK:         tenfold.select
func.func @arg_reduction_of_bools(%x: memref<40xi1>, %y: memref<i32>) {
  %a = tenfold.read %x : memref<40xi1>
  %i = tenfold.arg_reduce maximum %a [0] : tensor<40xi1> -> i32
  tenfold.write %i, %y : memref<i32>
  return
}
