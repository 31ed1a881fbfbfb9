builtin.module attributes {tenfold.version = 1 : i64} {
  func.func @windows(%x: memref<4x6xf64>, %k: memref<3xi64>) -> (memref<?x5xf64, strided<[5, 1]>>, memref<5x5xf64>, memref<?x5xf64, strided<[5, 1]>>, memref<2xf64>) {
    %0 = tenfold.view %k : memref<3xi64> -> memref<i64>
    %1 = tenfold.read %0 : memref<i64>
    %2 = tenfold.item %1 : tensor<i64> -> i64
    %3 = tenfold.constant 0 : i64
    %4 = tenfold.less %2, %3 : i64
    %5 = tenfold.constant 4 : i64
    %6 = tenfold.add %2, %5 : i64
    %7 = tenfold.select %4, %6, %2 : i64
    %8 = tenfold.maximum %7, %3 : i64
    %9 = tenfold.minimum %8, %5 : i64
    %10 = tenfold.size [-1 * %9 + 4]
    %11 = tenfold.size [6 * %9 + 1]
    %12 = tenfold.view %x (%10, %11) : memref<4x6xf64> -> memref<?x5xf64, strided<[6, 1], offset: ?>>
    %13 = tenfold.read %12 : memref<?x5xf64, strided<[6, 1], offset: ?>>
    %14 = tenfold.constant 2.000000e+00 : f64
    %15 = tenfold.broadcast %14 (%10) : f64 -> tensor<?x5xf64>
    %16 = tenfold.multiply %13, %15 : tensor<?x5xf64>
    %17 = tenfold.size [%9]
    %18 = tenfold.view %x (%17) : memref<4x6xf64> -> memref<?x6xf64, strided<[6, 1]>>
    %19 = tenfold.read %18 : memref<?x6xf64, strided<[6, 1]>>
    %20 = tenfold.negative %19 : tensor<?x6xf64>
    tenfold.write %20, %18 : memref<?x6xf64, strided<[6, 1]>>
    %21 = tenfold.size [-5 * %9 + 20]
    %22 = tenfold.alloc(%21) : memref<?xf64>
    %23 = tenfold.view %22 (%10) : memref<?xf64> -> memref<?x5xf64, strided<[5, 1]>>
    tenfold.write %16, %23 : memref<?x5xf64, strided<[5, 1]>>
    %24 = tenfold.size [-5 * %9 + 15]
    %25 = tenfold.view %22 (%10, %24) : memref<?xf64> -> memref<?x5xf64, strided<[-5, 1], offset: ?>>
    %26 = tenfold.read %25 : memref<?x5xf64, strided<[-5, 1], offset: ?>>
    %27 = tenfold.size [6 * %9]
    %28 = tenfold.view %x (%10, %27) : memref<4x6xf64> -> memref<?x5xf64, strided<[6, 1], offset: ?>>
    %29 = tenfold.read %28 : memref<?x5xf64, strided<[6, 1], offset: ?>>
    %30 = tenfold.add %26, %29 : tensor<?x5xf64>
    %31 = tenfold.reindex %16 [d1, d0] (%10) : tensor<?x5xf64> -> tensor<5x?xf64>
    %32 = tenfold.matmul %31, %16 : tensor<5x?xf64>, tensor<?x5xf64> -> tensor<5x5xf64>
    %33 = tenfold.scan add %16 [0] : tensor<?x5xf64>
    %34 = tenfold.constant -1 : i64
    %35 = tenfold.multiply %9, %34 : i64
    %36 = tenfold.add %35, %5 : i64
    %37 = tenfold.greater %36, %3 : i64
    %38 = tenfold.constant 2 : i64
    %39 = tenfold.constant false
    %40 = tenfold.bitwise_or %37, %39 : i1
    tenfold.check %40 else IndexError "every index is out of bounds for axis 0 with size 0 (saved_programs.py:73, in windows)" : i1
    %41 = tenfold.view %k : memref<3xi64> -> memref<2xi64, strided<[1], offset: 1>>
    %42 = tenfold.read %41 : memref<2xi64, strided<[1], offset: 1>>
    %43 = tenfold.broadcast %3 : i64 -> tensor<2xi64>
    %44 = tenfold.less %42, %43 : tensor<2xi64>
    %45 = tenfold.broadcast %36 : i64 -> tensor<2xi64>
    %46 = tenfold.add %42, %45 : tensor<2xi64>
    %47 = tenfold.select %44, %46, %42 : tensor<2xi64>
    %48 = tenfold.greater_equal %47, %43 : tensor<2xi64>
    %49 = tenfold.less %47, %45 : tensor<2xi64>
    %50 = tenfold.bitwise_and %48, %49 : tensor<2xi1>
    tenfold.check %50 else IndexError "index {} is out of bounds for axis 0 with size {} (saved_programs.py:73, in windows)" %42, %45 : tensor<2xi1>
    %51 = tenfold.view %x (%10, %27) : memref<4x6xf64> -> memref<?xf64, strided<[6], offset: ?>>
    %52 = tenfold.gather %51[%47] : memref<?xf64, strided<[6], offset: ?>> -> tensor<2xf64>
    %53 = tenfold.alloc(%21) : memref<?xf64>
    %54 = tenfold.view %53 (%10) : memref<?xf64> -> memref<?x5xf64, strided<[5, 1]>>
    tenfold.write %30, %54 : memref<?x5xf64, strided<[5, 1]>>
    %55 = tenfold.view %53 (%10) : memref<?xf64> -> memref<?x5xf64, strided<[5, 1]>>
    %56 = tenfold.alloc : memref<5x5xf64>
    tenfold.write %32, %56 : memref<5x5xf64>
    %57 = tenfold.alloc(%21) : memref<?xf64>
    %58 = tenfold.view %57 (%10) : memref<?xf64> -> memref<?x5xf64, strided<[5, 1]>>
    tenfold.write %33, %58 : memref<?x5xf64, strided<[5, 1]>>
    %59 = tenfold.view %57 (%10) : memref<?xf64> -> memref<?x5xf64, strided<[5, 1]>>
    %60 = tenfold.alloc : memref<2xf64>
    tenfold.write %52, %60 : memref<2xf64>
    func.return %55, %56, %59, %60 : memref<?x5xf64, strided<[5, 1]>>, memref<5x5xf64>, memref<?x5xf64, strided<[5, 1]>>, memref<2xf64>
  }
}
