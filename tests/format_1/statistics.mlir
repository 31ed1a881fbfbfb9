builtin.module attributes {tenfold.version = 1 : i64} {
  func.func @statistics(%x: memref<6xf32>) -> (memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>) {
    %0 = tenfold.read %x : memref<6xf32>
    %1 = tenfold.constant 1.000000e+00 : f32
    %2 = tenfold.broadcast %1 : f32 -> tensor<6xf32>
    %3 = tenfold.add %0, %2 : tensor<6xf32>
    %4 = tenfold.betaln %0, %3 : tensor<6xf32>
    %5 = tenfold.xlogy %0, %3 : tensor<6xf32>
    %6 = tenfold.xlog1py %0, %3 : tensor<6xf32>
    %7 = tenfold.ndtr %0 : tensor<6xf32>
    %8 = tenfold.ndtri %0 : tensor<6xf32>
    %9 = tenfold.erfinv %0 : tensor<6xf32>
    %10 = tenfold.erfcinv %0 : tensor<6xf32>
    %11 = tenfold.gamma %0 : tensor<6xf32>
    %12 = tenfold.gammaln %0 : tensor<6xf32>
    %13 = tenfold.digamma %0 : tensor<6xf32>
    %14 = tenfold.i0 %0 : tensor<6xf32>
    %15 = tenfold.i1 %0 : tensor<6xf32>
    %16 = tenfold.alloc : memref<6xf32>
    tenfold.write %7, %16 : memref<6xf32>
    %17 = tenfold.alloc : memref<6xf32>
    tenfold.write %8, %17 : memref<6xf32>
    %18 = tenfold.alloc : memref<6xf32>
    tenfold.write %9, %18 : memref<6xf32>
    %19 = tenfold.alloc : memref<6xf32>
    tenfold.write %10, %19 : memref<6xf32>
    %20 = tenfold.alloc : memref<6xf32>
    tenfold.write %11, %20 : memref<6xf32>
    %21 = tenfold.alloc : memref<6xf32>
    tenfold.write %12, %21 : memref<6xf32>
    %22 = tenfold.alloc : memref<6xf32>
    tenfold.write %13, %22 : memref<6xf32>
    %23 = tenfold.alloc : memref<6xf32>
    tenfold.write %14, %23 : memref<6xf32>
    %24 = tenfold.alloc : memref<6xf32>
    tenfold.write %15, %24 : memref<6xf32>
    %25 = tenfold.alloc : memref<6xf32>
    tenfold.write %4, %25 : memref<6xf32>
    %26 = tenfold.alloc : memref<6xf32>
    tenfold.write %5, %26 : memref<6xf32>
    %27 = tenfold.alloc : memref<6xf32>
    tenfold.write %6, %27 : memref<6xf32>
    func.return %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27 : memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>, memref<6xf32>
  }
}
