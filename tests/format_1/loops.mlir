builtin.module attributes {tenfold.version = 1 : i64} {
  func.func @loops(%x: memref<4x6xf64>) -> (memref<6xf64>, memref<6xf64>) {
    %0 = tenfold.view %x : memref<4x6xf64> -> memref<6xf64>
    %1 = tenfold.read %0 : memref<6xf64>
    %2 = tenfold.view %x : memref<4x6xf64> -> memref<6xf64, strided<[1], offset: 6>>
    %3 = tenfold.read %2 : memref<6xf64, strided<[1], offset: 6>>
    %4 = tenfold.constant 0 : i64
    %5 = tenfold.alloc : memref<6xf64>
    tenfold.write %1, %5 : memref<6xf64>
    %6 = tenfold.view %5 : memref<6xf64> -> memref<?xf64>
    %7 = tenfold.alloc : memref<6xf64>
    tenfold.write %3, %7 : memref<6xf64>
    %8 = tenfold.view %7 : memref<6xf64> -> memref<?xf64>
    %9 = tenfold.constant 0.000000e+00 : f64
    %10 = tenfold.constant 6 : i64
    %11 = tenfold.constant 1 : i64
    %12, %13, %14 = scf.for %trip = %4 to %10 step %11 iter_args(%15 = %6, %16 = %8, %17 = %9) -> (memref<?xf64>, memref<?xf64>, f64) : i64 {
      %18 = tenfold.size [%trip]
      %19 = tenfold.load %15[%18] : memref<?xf64>
      %20 = tenfold.add %17, %19 : f64
      %21 = tenfold.view %15 : memref<?xf64> -> memref<6xf64>
      %22 = tenfold.read %21 : memref<6xf64>
      %23 = tenfold.view %16 : memref<?xf64> -> memref<6xf64>
      %24 = tenfold.read %23 : memref<6xf64>
      %25 = tenfold.add %22, %24 : tensor<6xf64>
      %26 = tenfold.reduce add %25 [0] : tensor<6xf64>
      %27 = tenfold.item %26 : tensor<f64> -> f64
      %28 = tenfold.greater %27, %20 : f64
      scf.if %28 {
        tenfold.store %20, %16[%18] : memref<?xf64>
      } else {
      }
      scf.yield %16, %15, %20 : memref<?xf64>, memref<?xf64>, f64
    }
    %29 = tenfold.view %12 : memref<?xf64> -> memref<6xf64>
    %30 = tenfold.read %29 : memref<6xf64>
    %31 = tenfold.absolute %30 : tensor<6xf64>
    %32 = tenfold.reduce maximum %31 [0] : tensor<6xf64>
    %33 = tenfold.constant 1.000000e+00 : f64
    %34 = tenfold.broadcast %33 : f64 -> tensor<f64>
    %35 = tenfold.greater %32, %34 : tensor<f64>
    %36 = tenfold.item %35 : tensor<i1> -> i1
    %37, %38 = scf.while (%39 = %36, %40 = %12) : (i1, memref<?xf64>) -> (i1, memref<?xf64>) {
      scf.condition(%39) %39, %40 : i1, memref<?xf64>
    } do {
    ^bb0(%41: i1, %42: memref<?xf64>):
      %43 = tenfold.view %42 : memref<?xf64> -> memref<6xf64>
      %44 = tenfold.read %43 : memref<6xf64>
      %45 = tenfold.constant 2.000000e+00 : f64
      %46 = tenfold.broadcast %45 : f64 -> tensor<6xf64>
      %47 = tenfold.divide %44, %46 : tensor<6xf64>
      %48 = tenfold.absolute %47 : tensor<6xf64>
      %49 = tenfold.reduce maximum %48 [0] : tensor<6xf64>
      %50 = tenfold.item %49 : tensor<f64> -> f64
      %51 = tenfold.greater %50, %33 : f64
      %52 = tenfold.alloc : memref<6xf64>
      tenfold.write %47, %52 : memref<6xf64>
      %53 = tenfold.view %52 : memref<6xf64> -> memref<?xf64>
      scf.yield %51, %53 : i1, memref<?xf64>
    }
    %54 = tenfold.view %38 : memref<?xf64> -> memref<6xf64>
    %55 = tenfold.view %13 : memref<?xf64> -> memref<6xf64>
    func.return %54, %55 : memref<6xf64>, memref<6xf64>
  }
}
