builtin.module attributes {tenfold.version = 1 : i64} {
  func.func @swapped(%words: memref<6xui32>) -> memref<6xf32> {
    %0 = tenfold.read %words : memref<6xui32>
    %1 = tenfold.byteswap %0 : tensor<6xui32>
    %2 = tenfold.bitcast %1 : tensor<6xui32> -> tensor<6xf32>
    %3 = tenfold.constant 1.000000e+00 : f32
    %4 = tenfold.broadcast %3 : f32 -> tensor<6xf32>
    %5 = tenfold.add %2, %4 : tensor<6xf32>
    %6 = tenfold.alloc : memref<6xf32>
    tenfold.write %5, %6 : memref<6xf32>
    func.return %6 : memref<6xf32>
  }
}
