builtin.module attributes {tenfold.version = 1 : i64} {
  func.func @structure(%x: memref<4x6xf64>, %y: memref<6x5xf64>) -> (memref<3x3xf64>, memref<5xf64>, memref<4x6xf64>, memref<4xi64>, memref<6xf64>) {
    %0 = tenfold.read %x : memref<4x6xf64>
    %1 = tenfold.constant 2.000000e+00 : f64
    %2 = tenfold.broadcast %1 : f64 -> tensor<4x6xf64>
    %3 = tenfold.multiply %0, %2 : tensor<4x6xf64>
    %4 = tenfold.reindex %3 [d0 + 1, -2 * d1 + 5] : tensor<4x6xf64> -> tensor<3x3xf64>
    %5 = tenfold.data "000000000000f03f0000000000000080000000000000f07f" : memref<3xf64>
    %6 = tenfold.read %5 : memref<3xf64>
    %7 = tenfold.broadcast %6 : tensor<3xf64> -> tensor<3x3xf64>
    %8 = tenfold.add %4, %7 : tensor<3x3xf64>
    %9 = tenfold.read %y : memref<6x5xf64>
    %10 = tenfold.matmul %0, %9 : tensor<4x6xf64>, tensor<6x5xf64> -> tensor<4x5xf64>
    %11 = tenfold.reduce add %10 [0] : tensor<4x5xf64>
    %12 = tenfold.scan add %0 [1] : tensor<4x6xf64>
    %13 = tenfold.reduce maximum %0 [1] : tensor<4x6xf64>
    %14 = tenfold.reindex %13 [d0] : tensor<4xf64> -> tensor<4x1xf64>
    %15 = tenfold.broadcast %14 : tensor<4x1xf64> -> tensor<4x6xf64>
    %16 = tenfold.equal %0, %15 : tensor<4x6xf64>
    %17 = tenfold.not_equal %0, %0 : tensor<4x6xf64>
    %18 = tenfold.bitwise_or %16, %17 : tensor<4x6xi1>
    %19 = tenfold.iota 1 : tensor<4x6xi64>
    %20 = tenfold.convert %19 : tensor<4x6xi64> -> tensor<4x6xi32>
    %21 = tenfold.constant 2147483647 : i32
    %22 = tenfold.broadcast %21 : i32 -> tensor<4x6xi32>
    %23 = tenfold.select %18, %20, %22 : tensor<4x6xi32>
    %24 = tenfold.reduce minimum %23 [1] : tensor<4x6xi32>
    %25 = tenfold.convert %24 : tensor<4xi32> -> tensor<4xi64>
    %26 = tenfold.constant 1.000000e+00 : f64
    %27 = tenfold.broadcast %26 : f64 -> tensor<4x6xf64>
    %28 = tenfold.add %0, %27 : tensor<4x6xf64>
    %29 = tenfold.reindex %28 [d1, d0] : tensor<4x6xf64> -> tensor<6x4xf64>
    %30 = tenfold.reduce maximum %29 [1] : tensor<6x4xf64>
    %31 = tenfold.alloc : memref<3x3xf64>
    tenfold.write %8, %31 : memref<3x3xf64>
    %32 = tenfold.alloc : memref<5xf64>
    tenfold.write %11, %32 : memref<5xf64>
    %33 = tenfold.alloc : memref<4x6xf64>
    tenfold.write %12, %33 : memref<4x6xf64>
    %34 = tenfold.alloc : memref<4xi64>
    tenfold.write %25, %34 : memref<4xi64>
    %35 = tenfold.alloc : memref<6xf64>
    tenfold.write %30, %35 : memref<6xf64>
    func.return %31, %32, %33, %34, %35 : memref<3x3xf64>, memref<5xf64>, memref<4x6xf64>, memref<4xi64>, memref<6xf64>
  }
}
