// RUN: tenfold-opt %s -p tenfold-forward-copies | filecheck %s

// CHECK-LABEL: @a_reshape_of_a_copy
// CHECK-NOT:   tenfold.write
// CHECK:       %[[VIEW:\w+]] = tenfold.view %x : memref<3x2x4xf32> -> memref<8xf32, strided<[1], offset: 8>>
// CHECK-NEXT:  tenfold.read %[[VIEW]]
func.func @a_reshape_of_a_copy(%x: memref<3x2x4xf32>) -> tensor<8xf32> {
  %second = tenfold.view %x : memref<3x2x4xf32> -> memref<2x4xf32, strided<[4, 1], offset: 8>>
  %a = tenfold.read %second : memref<2x4xf32, strided<[4, 1], offset: 8>>
  %copy = tenfold.alloc : memref<2x4xf32>
  tenfold.write %a, %copy : memref<2x4xf32>
  %flat = tenfold.view %copy : memref<2x4xf32> -> memref<8xf32>
  %b = tenfold.read %flat : memref<8xf32>
  return %b : tensor<8xf32>
}

// CHECK-LABEL: @the_original_changes_meanwhile
// CHECK:       tenfold.write %a, %copy
// CHECK:       tenfold.read %copy
func.func @the_original_changes_meanwhile(%x: memref<8xf32>) -> tensor<8xf32> {
  %a = tenfold.read %x : memref<8xf32>
  %copy = tenfold.alloc : memref<8xf32>
  tenfold.write %a, %copy : memref<8xf32>
  %n = tenfold.negative %a : tensor<8xf32>
  tenfold.write %n, %x : memref<8xf32>
  %b = tenfold.read %copy : memref<8xf32>
  return %b : tensor<8xf32>
}

// CHECK-LABEL: @the_copy_is_a_result
// CHECK:       tenfold.write %a, %copy
func.func @the_copy_is_a_result(%x: memref<8xf32>) -> (tensor<8xf32>, memref<8xf32>) {
  %a = tenfold.read %x : memref<8xf32>
  %copy = tenfold.alloc : memref<8xf32>
  tenfold.write %a, %copy : memref<8xf32>
  %b = tenfold.read %copy : memref<8xf32>
  return %b, %copy : tensor<8xf32>, memref<8xf32>
}

// CHECK-LABEL: @axes_that_a_reshape_joins_run_on_in_the_source
// CHECK:       %[[V:\w+]] = tenfold.view %x {{.*}} -> memref<2x12xf32>
// CHECK-NEXT:  tenfold.read %[[V]]
// CHECK-NOT:   tenfold.write
func.func @axes_that_a_reshape_joins_run_on_in_the_source(%x: memref<3x2x4xf32, strided<[4, 12, 1]>>) -> tensor<2x12xf32> {
  %a = tenfold.read %x : memref<3x2x4xf32, strided<[4, 12, 1]>>
  %first = tenfold.alloc : memref<3x2x4xf32>
  tenfold.write %a, %first : memref<3x2x4xf32>
  %turned = tenfold.view %first : memref<3x2x4xf32> -> memref<2x3x4xf32, strided<[4, 8, 1]>>
  %b = tenfold.read %turned : memref<2x3x4xf32, strided<[4, 8, 1]>>
  %second = tenfold.alloc : memref<2x3x4xf32>
  tenfold.write %b, %second : memref<2x3x4xf32>
  %joined = tenfold.view %second : memref<2x3x4xf32> -> memref<2x12xf32>
  %c = tenfold.read %joined : memref<2x12xf32>
  return %c : tensor<2x12xf32>
}
