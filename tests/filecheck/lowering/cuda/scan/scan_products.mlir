// RUN: tenfold-opt %s -p tenfold-cuda-scan-products | filecheck %s

// Only the last running product is left to multiply, so the order of that reduction is free.
// CHECK-LABEL: @sequential_product
// CHECK:       %[[RUNNING:\w+]] = tenfold.scan multiply %x [1]
// CHECK:       %[[LAST:\w+]] = tenfold.select %{{\w+}}, %[[RUNNING]]
// CHECK-NEXT:  tenfold.reduce multiply %[[LAST]] [1]
func.func @sequential_product(%x: tensor<4x8xf32>) -> tensor<4xf32> {
  %p = tenfold.reduce sequential multiply %x [1] : tensor<4x8xf32>
  func.return %p : tensor<4xf32>
}
