// RUN: tenfold-opt %s -p tenfold-store-values | filecheck %s

// CHECK-LABEL: @aligned_update_needs_no_temporary
// CHECK-NOT:   tenfold.alloc
// CHECK:       return
func.func @aligned_update_needs_no_temporary(%x: memref<8xf32>) {
  %a = tenfold.read %x : memref<8xf32>
  %b = tenfold.exp %a : tensor<8xf32>
  tenfold.write %b, %x : memref<8xf32>
  return
}

// CHECK-LABEL: @shifted_update_stores_the_statement_s_value
// CHECK:       %[[VALUE:\w+]] = tenfold.exp
// CHECK-NEXT:  %[[TMP:\w+]] = tenfold.alloc : memref<7xf32>
// CHECK-NEXT:  tenfold.write %[[VALUE]], %[[TMP]]
func.func @shifted_update_stores_the_statement_s_value(%x: memref<8xf32>) {
  %head = tenfold.view %x : memref<8xf32> -> memref<7xf32>
  %tail = tenfold.view %x : memref<8xf32> -> memref<7xf32, strided<[1], offset: 1>>
  %a = tenfold.read %head : memref<7xf32>
  %b = tenfold.exp %a : tensor<7xf32>
  tenfold.write %b, %tail : memref<7xf32, strided<[1], offset: 1>>
  return
}

// CHECK-LABEL: @interleaved_views_are_disjoint
// CHECK-NOT:   tenfold.alloc
// CHECK:       return
func.func @interleaved_views_are_disjoint(%x: memref<8xf32>) {
  %even = tenfold.view %x : memref<8xf32> -> memref<4xf32, strided<[2]>>
  %odd = tenfold.view %x : memref<8xf32> -> memref<4xf32, strided<[2], offset: 1>>
  %a = tenfold.read %even : memref<4xf32, strided<[2]>>
  tenfold.write %a, %odd : memref<4xf32, strided<[2], offset: 1>>
  return
}

// CHECK-LABEL: @a_broadcast_is_never_stored
// CHECK:       tenfold.alloc : memref<8xf32>
// CHECK-NOT:   tenfold.alloc
// CHECK:       return
func.func @a_broadcast_is_never_stored(%x: memref<4x8xf32>) {
  %row = tenfold.view %x : memref<4x8xf32> -> memref<8xf32>
  %a = tenfold.read %row : memref<8xf32>
  %b = tenfold.broadcast %a : tensor<8xf32> -> tensor<4x8xf32>
  tenfold.write %b, %x : memref<4x8xf32>
  return
}

// CHECK-LABEL: @overlapping_arguments
// CHECK:       tenfold.alloc
func.func @overlapping_arguments(%x: memref<8xf32>, %y: memref<8xf32>) attributes {tenfold.may_overlap = [[0, 1]]} {
  %a = tenfold.read %x : memref<8xf32>
  tenfold.write %a, %y : memref<8xf32>
  return
}

// CHECK-LABEL: @shared_work_is_done_once
// CHECK:       %[[VALUE:\w+]] = tenfold.exp
// CHECK-NEXT:  %[[TMP:\w+]] = tenfold.alloc
// CHECK-NEXT:  tenfold.write %[[VALUE]], %[[TMP]]
func.func @shared_work_is_done_once(%x: memref<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %a = tenfold.read %x : memref<8xf32>
  %e = tenfold.exp %a : tensor<8xf32>
  %b = tenfold.sin %e : tensor<8xf32>
  %c = tenfold.cos %e : tensor<8xf32>
  return %b, %c : tensor<8xf32>, tensor<8xf32>
}

// CHECK-LABEL: @a_sum_is_stored_before_it_is_broadcast
// CHECK:       %[[SUM:\w+]] = tenfold.reduce
// CHECK-NEXT:  %[[TMP:\w+]] = tenfold.alloc : memref<8xf32>
// CHECK-NEXT:  tenfold.write %[[SUM]], %[[TMP]]
func.func @a_sum_is_stored_before_it_is_broadcast(%x: memref<9x8xf32>) -> tensor<9x8xf32> {
  %a = tenfold.read %x : memref<9x8xf32>
  %s = tenfold.reduce add %a [0] : tensor<9x8xf32>
  %b = tenfold.broadcast %s : tensor<8xf32> -> tensor<9x8xf32>
  return %b : tensor<9x8xf32>
}

// CHECK-LABEL: @cheap_work_is_repeated_and_costly_work_is_not
// CHECK:       tenfold.negative
// CHECK-NEXT:  tenfold.exp
// CHECK-NEXT:  tenfold.alloc : memref<9xf32>
func.func @cheap_work_is_repeated_and_costly_work_is_not(%x: memref<9xf32>) -> tensor<8xf32> {
  %a = tenfold.read %x : memref<9xf32>
  %n = tenfold.negative %a : tensor<9xf32>
  %e = tenfold.exp %n : tensor<9xf32>
  %b = tenfold.reindex %n [d0 + 1] : tensor<9xf32> -> tensor<8xf32>
  %c = tenfold.reindex %e [d0 + 1] : tensor<9xf32> -> tensor<8xf32>
  %d = tenfold.reindex %e [d0] : tensor<9xf32> -> tensor<8xf32>
  %f = tenfold.add %b, %c : tensor<8xf32>
  %g = tenfold.add %f, %d : tensor<8xf32>
  return %g : tensor<8xf32>
}

// CHECK-LABEL: @a_buffer_that_serves_as_the_temporary_stays_above_its_views
// CHECK-NEXT:  %out = tenfold.alloc
// CHECK-NEXT:  tenfold.view %out
// CHECK-NOT:   tenfold.alloc
func.func @a_buffer_that_serves_as_the_temporary_stays_above_its_views(%x: memref<8xf32>, %y: memref<4xf32>) {
  %out = tenfold.alloc : memref<8xf32>
  %head = tenfold.view %out : memref<8xf32> -> memref<4xf32>
  %a = tenfold.read %x : memref<8xf32>
  %b = tenfold.exp %a : tensor<8xf32>
  tenfold.write %b, %out : memref<8xf32>
  %c = tenfold.sin %b : tensor<8xf32>
  tenfold.write %c, %x : memref<8xf32>
  %h = tenfold.read %head : memref<4xf32>
  tenfold.write %h, %y : memref<4xf32>
  return
}

// CHECK-LABEL: @a_16_bit_factor_is_stored_before_it_is_widened
// CHECK:       %[[E:\w+]] = tenfold.exp
// CHECK-NEXT:  %[[T:\w+]] = tenfold.alloc : memref<8x8xf16>
// CHECK-NEXT:  tenfold.write %[[E]], %[[T]]
// CHECK-NOT:   tenfold.alloc
// CHECK:       tenfold.matmul
func.func @a_16_bit_factor_is_stored_before_it_is_widened(%x: memref<8x8xf16>) -> tensor<8x8xf32> {
  %a = tenfold.read %x : memref<8x8xf16>
  %e = tenfold.exp %a : tensor<8x8xf16>
  %w = tenfold.convert %e : tensor<8x8xf16> -> tensor<8x8xf32>
  %p = tenfold.matmul %w, %w : tensor<8x8xf32>, tensor<8x8xf32> -> tensor<8x8xf32>
  return %p : tensor<8x8xf32>
}

// CHECK-LABEL: @a_factor_that_a_write_would_spoil_stays_narrow
// CHECK-NEXT:  %[[A:\w+]] = tenfold.read
// CHECK-NEXT:  %[[T:\w+]] = tenfold.alloc : memref<8x8xbf16>
// CHECK-NEXT:  tenfold.write %[[A]], %[[T]]
func.func @a_factor_that_a_write_would_spoil_stays_narrow(%x: memref<8x8xbf16>, %y: memref<8x8xbf16>) -> tensor<8x8xf32> {
  %a = tenfold.read %x : memref<8x8xbf16>
  %w = tenfold.convert %a : tensor<8x8xbf16> -> tensor<8x8xf32>
  %b = tenfold.read %y : memref<8x8xbf16>
  tenfold.write %b, %x : memref<8x8xbf16>
  %p = tenfold.matmul %w, %w : tensor<8x8xf32>, tensor<8x8xf32> -> tensor<8x8xf32>
  return %p : tensor<8x8xf32>
}

// CHECK-LABEL: @a_product_is_stored_after_it_is_rounded
// CHECK:       tenfold.matmul
// CHECK-NEXT:  tenfold.add
// CHECK-NEXT:  tenfold.convert
// CHECK-NEXT:  tenfold.alloc : memref<8x8xf16>
func.func @a_product_is_stored_after_it_is_rounded(%x: memref<8x8xf32>) -> tensor<8xf16> {
  %a = tenfold.read %x : memref<8x8xf32>
  %p = tenfold.matmul %a, %a : tensor<8x8xf32>, tensor<8x8xf32> -> tensor<8x8xf32>
  %b = tenfold.add %p, %a : tensor<8x8xf32>
  %n = tenfold.convert %b : tensor<8x8xf32> -> tensor<8x8xf16>
  %m = tenfold.reduce maximum %n [1] : tensor<8x8xf16>
  return %m : tensor<8xf16>
}

// CHECK-LABEL: @any_shared_value_is_stored_before_it_is_widened
// CHECK:       tenfold.exp
// CHECK-NEXT:  tenfold.alloc : memref<8x8xf16>
func.func @any_shared_value_is_stored_before_it_is_widened(%x: memref<8x8xf16>) -> (tensor<8xf32>, tensor<8xf32>) {
  %a = tenfold.read %x : memref<8x8xf16>
  %e = tenfold.exp %a : tensor<8x8xf16>
  %w = tenfold.convert %e : tensor<8x8xf16> -> tensor<8x8xf32>
  %rows = tenfold.reduce add %w [1] : tensor<8x8xf32>
  %columns = tenfold.reduce add %w [0] : tensor<8x8xf32>
  return %rows, %columns : tensor<8xf32>, tensor<8xf32>
}
