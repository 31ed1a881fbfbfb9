// RUN: tenfold-opt %s -p tenfold-cuda-forward-pieces | filecheck %s

// CHECK-LABEL: @a_roll_is_one_gather
// CHECK-NOT:  tenfold.write
// CHECK:      %[[I:\w+]] = tenfold.iota 0
// CHECK:      %[[J:\w+]] = tenfold.iota 1
// CHECK:      %[[SHIFT:\w+]] = tenfold.select
// CHECK-NEXT: %[[ROW:\w+]] = tenfold.add %[[I]], %[[SHIFT]]
// CHECK-NEXT: %[[A:\w+]] = tenfold.gather %x[%[[ROW]], %[[J]]]
// CHECK-NEXT: tenfold.write %[[A]], %y
func.func @a_roll_is_one_gather(%x: memref<8x4xf32>, %y: memref<8x4xf32>) {
  %t = tenfold.alloc : memref<8x4xf32>
  %x0 = tenfold.view %x : memref<8x4xf32> -> memref<7x4xf32>
  %t1 = tenfold.view %t : memref<8x4xf32> -> memref<7x4xf32, strided<[4, 1], offset: 4>>
  %a = tenfold.read %x0 : memref<7x4xf32>
  tenfold.write %a, %t1 : memref<7x4xf32, strided<[4, 1], offset: 4>>
  %x7 = tenfold.view %x : memref<8x4xf32> -> memref<1x4xf32, strided<[4, 1], offset: 28>>
  %t0 = tenfold.view %t : memref<8x4xf32> -> memref<1x4xf32>
  %b = tenfold.read %x7 : memref<1x4xf32, strided<[4, 1], offset: 28>>
  tenfold.write %b, %t0 : memref<1x4xf32>
  %c = tenfold.read %t : memref<8x4xf32>
  tenfold.write %c, %y : memref<8x4xf32>
  return
}

// CHECK-LABEL: @two_arrays_are_selected_between
// CHECK-NOT:  tenfold.write
// CHECK:      %[[A:\w+]] = tenfold.gather %x[
// CHECK:      %[[B:\w+]] = tenfold.gather %z[
// CHECK:      %[[C:\w+]] = tenfold.select %{{\w+}}, %[[A]], %[[B]]
// CHECK-NEXT: tenfold.write %[[C]], %y
func.func @two_arrays_are_selected_between(%x: memref<5xf32>, %z: memref<3xf32>, %y: memref<8xf32>) {
  %t = tenfold.alloc : memref<8xf32>
  %t0 = tenfold.view %t : memref<8xf32> -> memref<5xf32>
  %t5 = tenfold.view %t : memref<8xf32> -> memref<3xf32, strided<[1], offset: 5>>
  %a = tenfold.read %x : memref<5xf32>
  tenfold.write %a, %t0 : memref<5xf32>
  %b = tenfold.read %z : memref<3xf32>
  tenfold.write %b, %t5 : memref<3xf32, strided<[1], offset: 5>>
  %c = tenfold.read %t : memref<8xf32>
  tenfold.write %c, %y : memref<8xf32>
  return
}

// CHECK-LABEL: @a_computed_piece_is_written_in_place
// CHECK-NOT:  tenfold.gather
// CHECK:      tenfold.read %t
func.func @a_computed_piece_is_written_in_place(%x: memref<5xf32>, %z: memref<3xf32>, %y: memref<8xf32>) {
  %t = tenfold.alloc : memref<8xf32>
  %t0 = tenfold.view %t : memref<8xf32> -> memref<5xf32>
  %t5 = tenfold.view %t : memref<8xf32> -> memref<3xf32, strided<[1], offset: 5>>
  %a = tenfold.read %x : memref<5xf32>
  %e = tenfold.exp %a : tensor<5xf32>
  tenfold.write %e, %t0 : memref<5xf32>
  %b = tenfold.read %z : memref<3xf32>
  tenfold.write %b, %t5 : memref<3xf32, strided<[1], offset: 5>>
  %c = tenfold.read %t : memref<8xf32>
  tenfold.write %c, %y : memref<8xf32>
  return
}
