// RUN: tenfold-opt %s -p tenfold-cuda-fuse-attention | filecheck %s
// RUN: tenfold-opt %s -p "tenfold-cuda-fuse-attention{sm=75}" | filecheck %s --check-prefix=OLD

// OLD-NOT: tenfold.kernel

// The keys lie down the columns, so they are copied. The division comes after the product.
// CHECK-LABEL: @fused
// CHECK:       %packed = tenfold.alloc : memref<24x50xf32, strided<[1, 24]>>
// CHECK-NOT:   tenfold.matmul
// CHECK:       tenfold.kernel (%[[I:\w+]]) in (40) {
// CHECK:         %[[TOP:\w+]] = tenfold.kernel maximum (%[[J:\w+]]) in (50) {
// CHECK-NEXT:      %[[DOT:\w+]] = tenfold.kernel add (%[[D:\w+]]) in (24) {
// CHECK-NEXT:        tenfold.load %q[24 * %[[I]] + %[[D]]]
// CHECK-NEXT:        tenfold.load %packed[%[[D]] + 24 * %[[J]]]
// CHECK:           %[[SCORE:\w+]] = tenfold.tanh %[[DOT]]
// CHECK-NEXT:      tenfold.store %[[SCORE]], %scores[%[[J]]]
// CHECK:         %[[TOTAL:\w+]] = tenfold.kernel add
// CHECK:           tenfold.subtract %{{\w+}}, %[[TOP]]
// CHECK:           tenfold.store %{{\w+}}, %weights
// CHECK:         tenfold.kernel (%[[C:\w+]]) in (40) {
// CHECK:           %[[RESULT:\w+]] = tenfold.divide %{{\w+}}, %[[TOTAL]]
// CHECK-NEXT:      tenfold.store %[[RESULT]], %out[40 * %[[I]] + %[[C]]]
// CHECK-NEXT:    } {strategy = #tenfold.attention<columns, 32, 64>}
// CHECK-NOT:   tenfold.write
func.func @fused(%q: memref<40x24xf32>, %k: memref<24x50xf32>, %v: memref<50x40xf32>, %out: memref<40x40xf32>) {
  %0 = tenfold.read %q : memref<40x24xf32>
  %1 = tenfold.read %k : memref<24x50xf32>
  %dots = tenfold.matmul %0, %1 : tensor<40x24xf32>, tensor<24x50xf32> -> tensor<40x50xf32>
  %s = tenfold.tanh %dots : tensor<40x50xf32>
  %top = tenfold.reduce maximum %s [1] : tensor<40x50xf32>
  %tops = tenfold.reindex %top [d0] : tensor<40xf32> -> tensor<40x50xf32>
  %2 = tenfold.subtract %s, %tops : tensor<40x50xf32>
  %e = tenfold.exp %2 : tensor<40x50xf32>
  %total = tenfold.reduce add %e [1] : tensor<40x50xf32>
  %totals = tenfold.reindex %total [d0] : tensor<40xf32> -> tensor<40x40xf32>
  %3 = tenfold.read %v : memref<50x40xf32>
  %4 = tenfold.matmul %e, %3 : tensor<40x50xf32>, tensor<50x40xf32> -> tensor<40x40xf32>
  %5 = tenfold.divide %4, %totals : tensor<40x40xf32>
  tenfold.write %5, %out : memref<40x40xf32>
  func.return
}

// CHECK-LABEL: @totals_that_are_kept
// CHECK-NOT:   tenfold.kernel
func.func @totals_that_are_kept(%x: memref<32x32xf32>) -> (tensor<32x32xf32>, tensor<32xf32>) {
  %0 = tenfold.read %x : memref<32x32xf32>
  %s = tenfold.matmul %0, %0 : tensor<32x32xf32>, tensor<32x32xf32> -> tensor<32x32xf32>
  %top = tenfold.reduce maximum %s [1] : tensor<32x32xf32>
  %tops = tenfold.reindex %top [d0] : tensor<32xf32> -> tensor<32x32xf32>
  %1 = tenfold.subtract %s, %tops : tensor<32x32xf32>
  %e = tenfold.exp %1 : tensor<32x32xf32>
  %total = tenfold.reduce add %e [1] : tensor<32x32xf32>
  %totals = tenfold.reindex %total [d0] : tensor<32xf32> -> tensor<32x32xf32>
  %2 = tenfold.divide %e, %totals : tensor<32x32xf32>
  %3 = tenfold.matmul %2, %0 : tensor<32x32xf32>, tensor<32x32xf32> -> tensor<32x32xf32>
  func.return %3, %total : tensor<32x32xf32>, tensor<32xf32>
}
