builtin.module attributes {tenfold.version = 1 : i64} {
  func.func @bits(%k: memref<6xi16>, %x: memref<6xf32>) -> (memref<6xi16>, memref<6xui8>, memref<6xf32>, memref<6xui32>) {
    %0 = tenfold.read %x : memref<6xf32>
    %1 = tenfold.frexp_mantissa %0 : tensor<6xf32>
    %2 = tenfold.frexp_exponent %0 : tensor<6xf32>
    %3 = tenfold.read %k : memref<6xi16>
    %4 = tenfold.constant 3 : i16
    %5 = tenfold.broadcast %4 : i16 -> tensor<6xi16>
    %6 = tenfold.left_shift %3, %5 : tensor<6xi16>
    %7 = tenfold.constant 1 : i16
    %8 = tenfold.broadcast %7 : i16 -> tensor<6xi16>
    %9 = tenfold.right_shift %6, %8 : tensor<6xi16>
    %10 = tenfold.constant 1.000000e+00 : f32
    %11 = tenfold.broadcast %10 : f32 -> tensor<6xf32>
    %12 = tenfold.add %0, %11 : tensor<6xf32>
    %13 = tenfold.bitcast %12 : tensor<6xf32> -> tensor<6xui32>
    %14 = tenfold.constant 1 : ui32
    %15 = tenfold.broadcast %14 : ui32 -> tensor<6xui32>
    %16 = tenfold.add %13, %15 : tensor<6xui32>
    %17 = tenfold.constant 6 : i16
    %18 = tenfold.broadcast %17 : i16 -> tensor<6xi16>
    %19 = tenfold.gcd %9, %18 : tensor<6xi16>
    %20 = tenfold.bitwise_count %3 : tensor<6xi16>
    %21 = tenfold.constant 1 : i32
    %22 = tenfold.broadcast %21 : i32 -> tensor<6xi32>
    %23 = tenfold.add %2, %22 : tensor<6xi32>
    %24 = tenfold.convert %23 : tensor<6xi32> -> tensor<6xi64>
    %25 = tenfold.ldexp %1, %24 : tensor<6xf32>
    %26 = tenfold.alloc : memref<6xi16>
    tenfold.write %19, %26 : memref<6xi16>
    %27 = tenfold.alloc : memref<6xui8>
    tenfold.write %20, %27 : memref<6xui8>
    %28 = tenfold.alloc : memref<6xf32>
    tenfold.write %25, %28 : memref<6xf32>
    %29 = tenfold.alloc : memref<6xui32>
    tenfold.write %16, %29 : memref<6xui32>
    func.return %26, %27, %28, %29 : memref<6xi16>, memref<6xui8>, memref<6xf32>, memref<6xui32>
  }
}
