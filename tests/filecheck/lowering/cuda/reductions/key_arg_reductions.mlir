// RUN: tenfold-opt %s -p tenfold-cuda-key-arg-reductions | filecheck %s

// CHECK-LABEL: @argmin_is_the_maximum_of_keys
// CHECK:      %[[X:\w+]] = tenfold.negative %a
// CHECK:      tenfold.key %[[X]] : tensor<4x8xf32> -> tensor<4x8xui64>
// CHECK:      tenfold.reduce maximum %{{\w+}} [1] : tensor<4x8xui64>
// CHECK-NOT:  reduce
// CHECK:      return
func.func @argmin_is_the_maximum_of_keys(%x: memref<4x8xf32>) -> tensor<4xi32> {
  %a = tenfold.read %x : memref<4x8xf32>
  %first = tenfold.arg_reduce minimum %a [1] : tensor<4x8xf32> -> i32
  return %first : tensor<4xi32>
}

// CHECK-LABEL: @a_wide_value_leaves_no_room_for_its_index
// CHECK-NOT:  tenfold.key
// CHECK:      tenfold.arg_reduce maximum %a
func.func @a_wide_value_leaves_no_room_for_its_index(%x: memref<8xf64>) -> tensor<i32> {
  %a = tenfold.read %x : memref<8xf64>
  %first = tenfold.arg_reduce maximum %a [0] : tensor<8xf64> -> i32
  return %first : tensor<i32>
}
