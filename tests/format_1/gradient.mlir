builtin.module attributes {tenfold.version = 1 : i64} {
  func.func @grad_loss(%x: memref<4x6xf64>, %k: memref<1xi64>) -> memref<4x6xf64> {
    %0 = tenfold.read %x : memref<4x6xf64>
    %1 = tenfold.variable %0 : tensor<4x6xf64>
    %2 = tenfold.constant 0 : i64
    %3 = tenfold.alloc : memref<4x6xf64>
    tenfold.write %1, %3 : memref<4x6xf64>
    %4 = tenfold.view %3 : memref<4x6xf64> -> memref<?xf64>
    %5 = tenfold.constant 5 : i64
    %6 = tenfold.constant 1 : i64
    %7 = scf.for %trip = %2 to %5 step %6 iter_args(%8 = %4) -> (memref<?xf64>) : i64 {
      %9 = tenfold.view %8 : memref<?xf64> -> memref<4x6xf64>
      %10 = tenfold.read %9 : memref<4x6xf64>
      %11 = tenfold.constant 5.000000e-01 : f64
      %12 = tenfold.broadcast %11 : f64 -> tensor<4x6xf64>
      %13 = tenfold.multiply %10, %12 : tensor<4x6xf64>
      %14 = tenfold.alloc : memref<4x6xf64>
      tenfold.write %13, %14 : memref<4x6xf64>
      %15 = tenfold.view %14 : memref<4x6xf64> -> memref<?xf64>
      scf.yield %15 : memref<?xf64>
    }
    %16 = tenfold.view %7 : memref<?xf64> -> memref<4x6xf64>
    %17 = tenfold.read %16 : memref<4x6xf64>
    %18 = tenfold.multiply %17, %17 : tensor<4x6xf64>
    %19 = tenfold.reduce add %18 [0, 1] : tensor<4x6xf64>
    %20 = tenfold.view %k : memref<1xi64> -> memref<i64>
    %21 = tenfold.read %20 : memref<i64>
    %22 = tenfold.item %21 : tensor<i64> -> i64
    %23 = tenfold.less %22, %2 : i64
    %24 = tenfold.constant 4 : i64
    %25 = tenfold.add %22, %24 : i64
    %26 = tenfold.select %23, %25, %22 : i64
    %27 = tenfold.maximum %26, %2 : i64
    %28 = tenfold.minimum %27, %24 : i64
    %29 = tenfold.size [-1 * %28 + 4]
    %30 = tenfold.size [6 * %28]
    %31 = tenfold.view %3 (%29, %30) : memref<4x6xf64> -> memref<?x6xf64, strided<[6, 1], offset: ?>>
    %32 = tenfold.read %31 : memref<?x6xf64, strided<[6, 1], offset: ?>>
    %33 = tenfold.reduce add %32 [0, 1] : tensor<?x6xf64>
    %34 = tenfold.constant 3.000000e+00 : f64
    %35 = tenfold.broadcast %34 : f64 -> tensor<f64>
    %36 = tenfold.multiply %35, %33 : tensor<f64>
    %37 = tenfold.add %19, %36 : tensor<f64>
    %38 = tenfold.read %3 : memref<4x6xf64>
    %39 = tenfold.constant 0.000000e+00 : f64
    %40 = tenfold.broadcast %39 : f64 -> tensor<4x6xf64>
    %41 = tenfold.greater %38, %40 : tensor<4x6xf64>
    %42 = tenfold.less %38, %40 : tensor<4x6xf64>
    %43 = tenfold.constant 0.000000e+00 : f64
    %44 = tenfold.broadcast %43 : f64 -> tensor<4x6xf64>
    %45 = tenfold.add %38, %44 : tensor<4x6xf64>
    %46 = tenfold.constant -1.000000e+00 : f64
    %47 = tenfold.broadcast %46 : f64 -> tensor<4x6xf64>
    %48 = tenfold.select %42, %47, %45 : tensor<4x6xf64>
    %49 = tenfold.constant 1.000000e+00 : f64
    %50 = tenfold.broadcast %49 : f64 -> tensor<4x6xf64>
    %51 = tenfold.select %41, %50, %48 : tensor<4x6xf64>
    %52 = tenfold.surrogate %51, %40 : tensor<4x6xf64>
    %53 = tenfold.multiply %52, %38 : tensor<4x6xf64>
    %54 = tenfold.reduce add %53 [0, 1] : tensor<4x6xf64>
    %55 = tenfold.add %37, %54 : tensor<f64>
    %56 = tenfold.grad %55 (%1) : tensor<f64> (tensor<4x6xf64>)
    %57 = tenfold.alloc : memref<4x6xf64>
    tenfold.write %56, %57 : memref<4x6xf64>
    func.return %57 : memref<4x6xf64>
  }
}
