builtin.module attributes {tenfold.version = 1 : i64} {
  func.func @growing(%x: memref<4x6xf64>) -> (memref<6xf64>, memref<?xf64, strided<[1]>>, memref<6xf64>) {
    %0 = tenfold.view %x : memref<4x6xf64> -> memref<0xf64>
    %1 = tenfold.read %0 : memref<0xf64>
    %2 = tenfold.constant 0 : i64
    %3 = tenfold.broadcast %2 : i64 -> tensor<0xi64>
    %4 = tenfold.convert %3 : tensor<0xi64> -> tensor<0xf64>
    %5 = tenfold.add %1, %4 : tensor<0xf64>
    %6 = tenfold.view %x : memref<4x6xf64> -> memref<6xf64>
    %7 = tenfold.read %6 : memref<6xf64>
    %8 = tenfold.alloc : memref<6xf64>
    tenfold.write %7, %8 : memref<6xf64>
    %9 = tenfold.view %8 : memref<6xf64> -> memref<0xf64, strided<[1], offset: 6>>
    tenfold.write %5, %9 : memref<0xf64, strided<[1], offset: 6>>
    %10 = tenfold.read %8 : memref<6xf64>
    %11 = tenfold.reduce add %10 [0] : tensor<6xf64>
    %12 = tenfold.view %x : memref<4x6xf64> -> memref<1xf64, strided<[1], offset: 6>>
    %13 = tenfold.read %12 : memref<1xf64, strided<[1], offset: 6>>
    %14 = tenfold.constant 0 : i64
    %15 = tenfold.broadcast %14 : i64 -> tensor<1xi64>
    %16 = tenfold.convert %15 : tensor<1xi64> -> tensor<1xf64>
    %17 = tenfold.add %13, %16 : tensor<1xf64>
    %18 = tenfold.view %8 : memref<6xf64> -> memref<5xf64, strided<[1], offset: 1>>
    %19 = tenfold.read %18 : memref<5xf64, strided<[1], offset: 1>>
    %20 = tenfold.alloc : memref<6xf64>
    %21 = tenfold.view %20 : memref<6xf64> -> memref<5xf64>
    tenfold.write %19, %21 : memref<5xf64>
    %22 = tenfold.view %20 : memref<6xf64> -> memref<1xf64, strided<[1], offset: 5>>
    tenfold.write %17, %22 : memref<1xf64, strided<[1], offset: 5>>
    %23 = tenfold.read %20 : memref<6xf64>
    %24 = tenfold.reduce add %23 [0] : tensor<6xf64>
    %25 = tenfold.view %x : memref<4x6xf64> -> memref<2xf64, strided<[1], offset: 6>>
    %26 = tenfold.read %25 : memref<2xf64, strided<[1], offset: 6>>
    %27 = tenfold.data "00000000000000000100000000000000" : memref<2xi64>
    %28 = tenfold.read %27 : memref<2xi64>
    %29 = tenfold.convert %28 : tensor<2xi64> -> tensor<2xf64>
    %30 = tenfold.add %26, %29 : tensor<2xf64>
    %31 = tenfold.view %20 : memref<6xf64> -> memref<4xf64, strided<[1], offset: 2>>
    %32 = tenfold.read %31 : memref<4xf64, strided<[1], offset: 2>>
    %33 = tenfold.alloc : memref<6xf64>
    %34 = tenfold.view %33 : memref<6xf64> -> memref<4xf64>
    tenfold.write %32, %34 : memref<4xf64>
    %35 = tenfold.view %33 : memref<6xf64> -> memref<2xf64, strided<[1], offset: 4>>
    tenfold.write %30, %35 : memref<2xf64, strided<[1], offset: 4>>
    %36 = tenfold.read %33 : memref<6xf64>
    %37 = tenfold.reduce add %36 [0] : tensor<6xf64>
    %38 = tenfold.view %x : memref<4x6xf64> -> memref<3xf64, strided<[1], offset: 6>>
    %39 = tenfold.read %38 : memref<3xf64, strided<[1], offset: 6>>
    %40 = tenfold.data "000000000000000001000000000000000200000000000000" : memref<3xi64>
    %41 = tenfold.read %40 : memref<3xi64>
    %42 = tenfold.convert %41 : tensor<3xi64> -> tensor<3xf64>
    %43 = tenfold.add %39, %42 : tensor<3xf64>
    %44 = tenfold.view %33 : memref<6xf64> -> memref<3xf64, strided<[1], offset: 3>>
    %45 = tenfold.read %44 : memref<3xf64, strided<[1], offset: 3>>
    %46 = tenfold.alloc : memref<6xf64>
    %47 = tenfold.view %46 : memref<6xf64> -> memref<3xf64>
    tenfold.write %45, %47 : memref<3xf64>
    %48 = tenfold.view %46 : memref<6xf64> -> memref<3xf64, strided<[1], offset: 3>>
    tenfold.write %43, %48 : memref<3xf64, strided<[1], offset: 3>>
    %49 = tenfold.read %46 : memref<6xf64>
    %50 = tenfold.reduce add %49 [0] : tensor<6xf64>
    %51 = tenfold.view %x : memref<4x6xf64> -> memref<4xf64, strided<[1], offset: 6>>
    %52 = tenfold.read %51 : memref<4xf64, strided<[1], offset: 6>>
    %53 = tenfold.data "0000000000000000010000000000000002000000000000000300000000000000" : memref<4xi64>
    %54 = tenfold.read %53 : memref<4xi64>
    %55 = tenfold.convert %54 : tensor<4xi64> -> tensor<4xf64>
    %56 = tenfold.add %52, %55 : tensor<4xf64>
    %57 = tenfold.view %46 : memref<6xf64> -> memref<2xf64, strided<[1], offset: 4>>
    %58 = tenfold.read %57 : memref<2xf64, strided<[1], offset: 4>>
    %59 = tenfold.alloc : memref<6xf64>
    %60 = tenfold.view %59 : memref<6xf64> -> memref<2xf64>
    tenfold.write %58, %60 : memref<2xf64>
    %61 = tenfold.view %59 : memref<6xf64> -> memref<4xf64, strided<[1], offset: 2>>
    tenfold.write %56, %61 : memref<4xf64, strided<[1], offset: 2>>
    %62 = tenfold.read %59 : memref<6xf64>
    %63 = tenfold.reduce add %62 [0] : tensor<6xf64>
    %64 = tenfold.read %x : memref<4x6xf64>
    %65 = tenfold.constant 0.000000e+00 : f64
    %66 = tenfold.broadcast %65 : f64 -> tensor<4x6xf64>
    %67 = tenfold.greater %64, %66 : tensor<4x6xf64>
    %68 = tenfold.constant 5.000000e+00 : f64
    %69 = tenfold.broadcast %68 : f64 -> tensor<6xf64>
    %70 = tenfold.multiply %62, %69 : tensor<6xf64>
    %71 = tenfold.convert %67 : tensor<4x6xi1> -> tensor<4x6xi32>
    %72 = tenfold.reduce add %71 [0, 1] : tensor<4x6xi32>
    %73 = tenfold.item %72 : tensor<i32> -> i32
    %74 = tenfold.convert %73 : i32 -> i64
    %75 = tenfold.broadcast %65 : f64 -> tensor<24xf64>
    %76 = tenfold.view %x : memref<4x6xf64> -> memref<24xf64>
    %77 = tenfold.read %76 : memref<24xf64>
    %78 = tenfold.greater %77, %75 : tensor<24xf64>
    %79 = tenfold.convert %78 : tensor<24xi1> -> tensor<24xi64>
    %80 = tenfold.scan add %79 [0] : tensor<24xi64>
    %81 = tenfold.subtract %80, %79 : tensor<24xi64>
    %82 = tenfold.iota 0 : tensor<24xi64>
    %83 = tenfold.size [%74 + 1]
    %84 = tenfold.alloc(%83) : memref<?xi64>
    %85 = tenfold.view %84 (%83) : memref<?xi64> -> memref<?xi64, strided<[1]>>
    %86 = tenfold.view %84 (%83) : memref<?xi64> -> memref<?xi64, strided<[1]>>
    tenfold.scatter %82, %86[%81] : memref<?xi64, strided<[1]>> -> tensor<24xi64>
    %87 = tenfold.size [%74]
    %88 = tenfold.view %84 (%87) : memref<?xi64> -> memref<?xi64, strided<[1]>>
    %89 = tenfold.read %88 : memref<?xi64, strided<[1]>>
    %90 = tenfold.alloc : memref<4x6xf64>
    tenfold.write %64, %90 : memref<4x6xf64>
    %91 = tenfold.view %90 : memref<4x6xf64> -> memref<24xf64>
    %92 = tenfold.gather %91[%89] : memref<24xf64> -> tensor<?xf64>
    %93 = tenfold.alloc(%87) : memref<?xf64>
    %94 = tenfold.view %93 (%87) : memref<?xf64> -> memref<?xf64, strided<[1]>>
    tenfold.write %92, %94 : memref<?xf64, strided<[1]>>
    %95 = tenfold.view %93 (%87) : memref<?xf64> -> memref<?xf64, strided<[1]>>
    %96 = tenfold.alloc : memref<6xf64>
    tenfold.write %70, %96 : memref<6xf64>
    func.return %59, %95, %96 : memref<6xf64>, memref<?xf64, strided<[1]>>, memref<6xf64>
  }
}
