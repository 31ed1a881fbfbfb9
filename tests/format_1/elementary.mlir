builtin.module attributes {tenfold.version = 1 : i64} {
  func.func @elementary(%x: memref<6xf32>) -> (memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>) {
    %0 = tenfold.read %x : memref<6xf32>
    %1 = tenfold.sqrt %0 : tensor<6xf32>
    %2 = tenfold.cbrt %0 : tensor<6xf32>
    %3 = tenfold.exp %0 : tensor<6xf32>
    %4 = tenfold.exp2 %0 : tensor<6xf32>
    %5 = tenfold.expm1 %0 : tensor<6xf32>
    %6 = tenfold.log %0 : tensor<6xf32>
    %7 = tenfold.log2 %0 : tensor<6xf32>
    %8 = tenfold.log10 %0 : tensor<6xf32>
    %9 = tenfold.log1p %0 : tensor<6xf32>
    %10 = tenfold.sin %0 : tensor<6xf32>
    %11 = tenfold.cos %0 : tensor<6xf32>
    %12 = tenfold.tan %0 : tensor<6xf32>
    %13 = tenfold.arcsin %0 : tensor<6xf32>
    %14 = tenfold.arccos %0 : tensor<6xf32>
    %15 = tenfold.arctan %0 : tensor<6xf32>
    %16 = tenfold.sinh %0 : tensor<6xf32>
    %17 = tenfold.cosh %0 : tensor<6xf32>
    %18 = tenfold.tanh %0 : tensor<6xf32>
    %19 = tenfold.arcsinh %0 : tensor<6xf32>
    %20 = tenfold.arctanh %0 : tensor<6xf32>
    %21 = tenfold.constant 1.000000e+00 : f32
    %22 = tenfold.broadcast %21 : f32 -> tensor<6xf32>
    %23 = tenfold.add %0, %22 : tensor<6xf32>
    %24 = tenfold.power %0, %23 : tensor<6xf32>
    %25 = tenfold.hypot %0, %23 : tensor<6xf32>
    %26 = tenfold.logaddexp %0, %23 : tensor<6xf32>
    %27 = tenfold.logaddexp2 %0, %23 : tensor<6xf32>
    %28 = tenfold.arctan2 %0, %23 : tensor<6xf32>
    %29 = tenfold.erf %0 : tensor<6xf32>
    %30 = tenfold.erfc %0 : tensor<6xf32>
    %31 = tenfold.expit %0 : tensor<6xf32>
    %32 = tenfold.logit %0 : tensor<6xf32>
    %33 = tenfold.arccosh %23 : tensor<6xf32>
    %34 = tenfold.alloc : memref<6xf32>
    tenfold.write %1, %34 : memref<6xf32>
    %35 = tenfold.alloc : memref<6xf32>
    tenfold.write %2, %35 : memref<6xf32>
    %36 = tenfold.alloc : memref<6xf32>
    tenfold.write %3, %36 : memref<6xf32>
    %37 = tenfold.alloc : memref<6xf32>
    tenfold.write %4, %37 : memref<6xf32>
    %38 = tenfold.alloc : memref<6xf32>
    tenfold.write %5, %38 : memref<6xf32>
    %39 = tenfold.alloc : memref<6xf32>
    tenfold.write %6, %39 : memref<6xf32>
    %40 = tenfold.alloc : memref<6xf32>
    tenfold.write %7, %40 : memref<6xf32>
    %41 = tenfold.alloc : memref<6xf32>
    tenfold.write %8, %41 : memref<6xf32>
    %42 = tenfold.alloc : memref<6xf32>
    tenfold.write %9, %42 : memref<6xf32>
    %43 = tenfold.alloc : memref<6xf32>
    tenfold.write %10, %43 : memref<6xf32>
    %44 = tenfold.alloc : memref<6xf32>
    tenfold.write %11, %44 : memref<6xf32>
    %45 = tenfold.alloc : memref<6xf32>
    tenfold.write %12, %45 : memref<6xf32>
    %46 = tenfold.alloc : memref<6xf32>
    tenfold.write %13, %46 : memref<6xf32>
    %47 = tenfold.alloc : memref<6xf32>
    tenfold.write %14, %47 : memref<6xf32>
    %48 = tenfold.alloc : memref<6xf32>
    tenfold.write %15, %48 : memref<6xf32>
    %49 = tenfold.alloc : memref<6xf32>
    tenfold.write %16, %49 : memref<6xf32>
    %50 = tenfold.alloc : memref<6xf32>
    tenfold.write %17, %50 : memref<6xf32>
    %51 = tenfold.alloc : memref<6xf32>
    tenfold.write %18, %51 : memref<6xf32>
    %52 = tenfold.alloc : memref<6xf32>
    tenfold.write %19, %52 : memref<6xf32>
    %53 = tenfold.alloc : memref<6xf32>
    tenfold.write %20, %53 : memref<6xf32>
    %54 = tenfold.alloc : memref<6xf32>
    tenfold.write %24, %54 : memref<6xf32>
    %55 = tenfold.alloc : memref<6xf32>
    tenfold.write %25, %55 : memref<6xf32>
    %56 = tenfold.alloc : memref<6xf32>
    tenfold.write %26, %56 : memref<6xf32>
    %57 = tenfold.alloc : memref<6xf32>
    tenfold.write %27, %57 : memref<6xf32>
    %58 = tenfold.alloc : memref<6xf32>
    tenfold.write %28, %58 : memref<6xf32>
    %59 = tenfold.alloc : memref<6xf32>
    tenfold.write %29, %59 : memref<6xf32>
    %60 = tenfold.alloc : memref<6xf32>
    tenfold.write %30, %60 : memref<6xf32>
    %61 = tenfold.alloc : memref<6xf32>
    tenfold.write %31, %61 : memref<6xf32>
    %62 = tenfold.alloc : memref<6xf32>
    tenfold.write %32, %62 : memref<6xf32>
    %63 = tenfold.alloc : memref<6xf32>
    tenfold.write %33, %63 : memref<6xf32>
    func.return %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63 : memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>
  }
}
