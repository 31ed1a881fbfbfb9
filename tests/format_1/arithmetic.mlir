builtin.module attributes {tenfold.version = 1 : i64} {
  func.func @arithmetic(%x: memref<4x6xf32>, %scale: f32) -> (memref<4x6xf32>, memref<4x6xi1>, memref<4x6xf16>, memref<4x6xbf16>) {
    %0 = tenfold.read %x : memref<4x6xf32>
    %1 = tenfold.negative %0 : tensor<4x6xf32>
    %2 = tenfold.broadcast %scale : f32 -> tensor<4x6xf32>
    %3 = tenfold.multiply %1, %2 : tensor<4x6xf32>
    %4 = tenfold.constant 1.000000e+00 : f32
    %5 = tenfold.broadcast %4 : f32 -> tensor<4x6xf32>
    %6 = tenfold.add %3, %5 : tensor<4x6xf32>
    %7 = tenfold.constant 3.000000e+00 : f32
    %8 = tenfold.broadcast %7 : f32 -> tensor<4x6xf32>
    %9 = tenfold.divide %6, %8 : tensor<4x6xf32>
    %10 = tenfold.absolute %0 : tensor<4x6xf32>
    %11 = tenfold.constant 2.000000e+00 : f32
    %12 = tenfold.broadcast %11 : f32 -> tensor<4x6xf32>
    %13 = tenfold.floor_divide %10, %12 : tensor<4x6xf32>
    %14 = tenfold.subtract %9, %13 : tensor<4x6xf32>
    %15 = tenfold.remainder %0, %8 : tensor<4x6xf32>
    %16 = tenfold.add %14, %15 : tensor<4x6xf32>
    %17 = tenfold.fmod %0, %12 : tensor<4x6xf32>
    %18 = tenfold.add %16, %17 : tensor<4x6xf32>
    %19 = tenfold.floor %18 : tensor<4x6xf32>
    %20 = tenfold.ceil %18 : tensor<4x6xf32>
    %21 = tenfold.add %19, %20 : tensor<4x6xf32>
    %22 = tenfold.trunc %18 : tensor<4x6xf32>
    %23 = tenfold.add %21, %22 : tensor<4x6xf32>
    %24 = tenfold.rint %18 : tensor<4x6xf32>
    %25 = tenfold.add %23, %24 : tensor<4x6xf32>
    %26 = tenfold.equal %0, %5 : tensor<4x6xf32>
    %27 = tenfold.not_equal %0, %12 : tensor<4x6xf32>
    %28 = tenfold.less %0, %18 : tensor<4x6xf32>
    %29 = tenfold.bitwise_and %27, %28 : tensor<4x6xi1>
    %30 = tenfold.constant 0.000000e+00 : f32
    %31 = tenfold.broadcast %30 : f32 -> tensor<4x6xf32>
    %32 = tenfold.less_equal %0, %31 : tensor<4x6xf32>
    %33 = tenfold.invert %32 : tensor<4x6xi1>
    %34 = tenfold.bitwise_xor %29, %33 : tensor<4x6xi1>
    %35 = tenfold.bitwise_or %26, %34 : tensor<4x6xi1>
    %36 = tenfold.greater %0, %5 : tensor<4x6xf32>
    %37 = tenfold.greater_equal %18, %31 : tensor<4x6xf32>
    %38 = tenfold.bitwise_and %36, %37 : tensor<4x6xi1>
    %39 = tenfold.minimum %0, %18 : tensor<4x6xf32>
    %40 = tenfold.copysign %18, %0 : tensor<4x6xf32>
    %41 = tenfold.maximum %0, %40 : tensor<4x6xf32>
    %42 = tenfold.select %38, %39, %41 : tensor<4x6xf32>
    %43 = tenfold.convert %42 : tensor<4x6xf32> -> tensor<4x6xf16>
    %44 = tenfold.convert %0 : tensor<4x6xf32> -> tensor<4x6xbf16>
    %45 = tenfold.alloc : memref<4x6xf32>
    tenfold.write %25, %45 : memref<4x6xf32>
    %46 = tenfold.alloc : memref<4x6xi1>
    tenfold.write %35, %46 : memref<4x6xi1>
    %47 = tenfold.alloc : memref<4x6xf16>
    tenfold.write %43, %47 : memref<4x6xf16>
    %48 = tenfold.alloc : memref<4x6xbf16>
    tenfold.write %44, %48 : memref<4x6xbf16>
    func.return %45, %46, %47, %48 : memref<4x6xf32>, memref<4x6xi1>, memref<4x6xf16>, memref<4x6xbf16>
  }
}
