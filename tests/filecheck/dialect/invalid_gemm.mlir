// RUN: tenfold-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: expected two factors, perhaps a bias, and one output
func.func @one_factor(%a: memref<16xf32>, %h: memref<16xf16>, %c: memref<16xf32>) {
  tenfold.gemm ins(%a[0][4, 4][4, 1] : memref<16xf32>) outs(%c[0][4, 4][4, 1] : memref<16xf32>)
  return
}

// -----
// CHECK: there is no product of the dtypes float32, float16, float32
func.func @mixed_factors(%a: memref<16xf32>, %h: memref<16xf16>, %c: memref<16xf32>) {
  tenfold.gemm ins(%a[0][4, 4][4, 1] : memref<16xf32>, %h[0][4, 4][4, 1] : memref<16xf16>) outs(%c[0][4, 4][4, 1] : memref<16xf32>)
  return
}

// -----
// CHECK: the shapes of the arrays do not match
func.func @another_depth(%a: memref<16xf32>, %h: memref<16xf16>, %c: memref<16xf32>) {
  tenfold.gemm ins(%a[0][4, 4][4, 1] : memref<16xf32>, %a[0][2, 4][4, 1] : memref<16xf32>) outs(%c[0][4, 4][4, 1] : memref<16xf32>)
  return
}

// -----
// CHECK: elements 1 to 16 are outside a buffer of 16
func.func @out_of_bounds(%a: memref<16xf32>, %h: memref<16xf16>, %c: memref<16xf32>) {
  tenfold.gemm ins(%a[0][4, 4][4, 1] : memref<16xf32>, %a[0][4, 4][4, 1] : memref<16xf32>) outs(%c[1][4, 4][4, 1] : memref<16xf32>)
  return
}
