builtin.module attributes {tenfold.version = 1 : i64} {
  func.func @searches(%x: memref<4x6xf64>) -> (memref<4xi64>, memref<i64>, memref<?xi64, strided<[1]>>) {
    %0 = tenfold.read %x : memref<4x6xf64>
    %1 = tenfold.arg_reduce maximum %0 [1] : tensor<4x6xf64> -> i64
    %2 = tenfold.convert %0 : tensor<4x6xf64> -> tensor<4x6xf32>
    %3 = tenfold.arg_reduce minimum %2 [0, 1] : tensor<4x6xf32> -> i32
    %4 = tenfold.convert %3 : tensor<i32> -> tensor<i64>
    %5 = tenfold.constant 0.000000e+00 : f64
    %6 = tenfold.broadcast %5 : f64 -> tensor<4x6xf64>
    %7 = tenfold.greater %0, %6 : tensor<4x6xf64>
    %8 = tenfold.reindex %7 [d1, d0] : tensor<4x6xi1> -> tensor<6x4xi1>
    %9 = tenfold.convert %8 : tensor<6x4xi1> -> tensor<6x4xi32>
    %10 = tenfold.reduce add %9 [0, 1] : tensor<6x4xi32>
    %11 = tenfold.item %10 : tensor<i32> -> i32
    %12 = tenfold.convert %11 : i32 -> i64
    %13 = tenfold.alloc : memref<6x4xi1>
    tenfold.write %8, %13 : memref<6x4xi1>
    %14 = tenfold.view %13 : memref<6x4xi1> -> memref<24xi1>
    %15 = tenfold.size [%12]
    %16 = tenfold.alloc(%15) : memref<?xi64>
    %17 = tenfold.view %16 (%15) : memref<?xi64> -> memref<?xi64, strided<[1]>>
    %18 = tenfold.view %16 (%15) : memref<?xi64> -> memref<?xi64, strided<[1]>>
    tenfold.nonzero ins(%13[0][24][1] : memref<6x4xi1>) outs(%16[0][%15][1] : memref<?xi64>)
    %19 = tenfold.read %18 : memref<?xi64, strided<[1]>>
    %20 = tenfold.alloc : memref<4xi64>
    tenfold.write %1, %20 : memref<4xi64>
    %21 = tenfold.alloc : memref<i64>
    tenfold.write %4, %21 : memref<i64>
    func.return %20, %21, %18 : memref<4xi64>, memref<i64>, memref<?xi64, strided<[1]>>
  }
}
