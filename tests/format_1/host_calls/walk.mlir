builtin.module attributes {tenfold.version = 1 : i64} {
  func.func @walk(%x: memref<4xf64> {tenfold.written}, %sites: i64) -> memref<2xf64> {
    %0 = tenfold.constant 0 : i64
    %1 = tenfold.constant 100 : i64
    %2 = tenfold.constant 1 : i64
    scf.for %trip = %0 to %1 step %2 : i64 {
      %3 = tenfold.load %x[0] : memref<4xf64>
      %4 = tenfold.constant 0.000000e+00 : f64
      %5 = tenfold.constant 1.000000e+00 : f64
      %6 = tenfold.constant 1 : i64
      %7 = tenfold.host_call "Generator.normal" 2 (%sites, %4, %5, %6 : i64, f64, f64, i64) ins() outs() draw 1 -> f64
      %8 = tenfold.add %3, %7 : f64
      tenfold.store %8, %x[0] : memref<4xf64>
    }
    tenfold.host_call "print" 3 (%sites : i64) ins() outs()
    %9 = tenfold.host_call "numpy.union1d" 4 (%sites : i64) ins() outs() -> memref<?xf64>
    %10 = tenfold.view %9 : memref<?xf64> -> memref<2xf64>
    %11 = tenfold.read %10 : memref<2xf64>
    %12 = tenfold.constant 2.000000e+00 : f64
    %13 = tenfold.broadcast %12 : f64 -> tensor<2xf64>
    %14 = tenfold.multiply %11, %13 : tensor<2xf64>
    %15 = tenfold.alloc : memref<2xf64>
    tenfold.write %14, %15 : memref<2xf64>
    func.return %15 : memref<2xf64>
  }
}
