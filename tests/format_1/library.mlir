builtin.module attributes {tenfold.version = 1 : i64} {
  func.func @library(%x: memref<4x6xf64>, %k: memref<1xi64>) -> (memref<4xf64>, memref<?xf64, strided<[1]>>, memref<?xf64, strided<[1]>>) {
    %0 = tenfold.view %x : memref<4x6xf64> -> memref<4x4xf64, strided<[6, 1]>>
    %1 = tenfold.read %0 : memref<4x4xf64, strided<[6, 1]>>
    %2 = tenfold.data "0000000000003e4000000000000000000000000000000000000000000000000000000000000000000000000000003e4000000000000000000000000000000000000000000000000000000000000000000000000000003e4000000000000000000000000000000000000000000000000000000000000000000000000000003e40" : memref<4x4xf64>
    %3 = tenfold.read %2 : memref<4x4xf64>
    %4 = tenfold.add %1, %3 : tensor<4x4xf64>
    %5 = tenfold.alloc : memref<4xf64>
    %6 = tenfold.alloc : memref<4x4xf64>
    tenfold.write %4, %6 : memref<4x4xf64>
    %7 = tenfold.view %x : memref<4x6xf64> -> memref<4xf64, strided<[6]>>
    tenfold.library "numpy.linalg.solve" "in0, in1" at "saved_programs.py:86, in library" ins(%6[0][4, 4][4, 1] : memref<4x4xf64>, %x[0][4][6] : memref<4x6xf64>) outs(%5[0][4][1] : memref<4xf64>)
    %8 = tenfold.view %k : memref<1xi64> -> memref<i64>
    %9 = tenfold.read %8 : memref<i64>
    %10 = tenfold.item %9 : tensor<i64> -> i64
    %11 = tenfold.constant 0 : i64
    %12 = tenfold.less %10, %11 : i64
    %13 = tenfold.constant 6 : i64
    %14 = tenfold.add %10, %13 : i64
    %15 = tenfold.select %12, %14, %10 : i64
    %16 = tenfold.maximum %15, %11 : i64
    %17 = tenfold.constant 6 : i64
    %18 = tenfold.minimum %16, %17 : i64
    %19 = tenfold.size [-1 * %18 + 6]
    %20 = tenfold.alloc(%19) : memref<?xf64>
    %21 = tenfold.view %20 (%19) : memref<?xf64> -> memref<?xf64, strided<[1]>>
    %22 = tenfold.view %20 (%19) : memref<?xf64> -> memref<?xf64, strided<[1]>>
    %23 = tenfold.size [%18]
    %24 = tenfold.view %x (%19, %23) : memref<4x6xf64> -> memref<?xf64, strided<[1], offset: ?>>
    tenfold.library "numpy.sort" "in0, axis=-1" at "saved_programs.py:86, in library" ins(%x[%23][%19][1] : memref<4x6xf64>) outs(%20[0][%19][1] : memref<?xf64>)
    %25 = tenfold.alloc : memref<24xf64>
    %26 = tenfold.alloc : memref<i64>
    tenfold.library "numpy.unique" "in0" at "saved_programs.py:86, in library" ins(%x[0][4, 6][6, 1] : memref<4x6xf64>) outs(%25[0][24][1] partial 0 : memref<24xf64>, %26[0][][] : memref<i64>)
    %27 = tenfold.read %26 : memref<i64>
    %28 = tenfold.item %27 : tensor<i64> -> i64
    %29 = tenfold.size [%28]
    %30 = tenfold.view %25 (%29) : memref<24xf64> -> memref<?xf64, strided<[1]>>
    func.return %5, %22, %30 : memref<4xf64>, memref<?xf64, strided<[1]>>, memref<?xf64, strided<[1]>>
  }
}
