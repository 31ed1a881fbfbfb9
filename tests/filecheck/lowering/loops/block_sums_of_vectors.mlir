// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cpu-tile,tenfold-cpu-vectorize,tenfold-block-sums | filecheck %s

// A block spans four registers, and the total and its error take one each.
// CHECK:      scf.for %block = {{.*}} -> (vector<8xf32>, vector<8xf32>)
// CHECK:        scf.for %j = %block to %stop {{.*}} -> (vector<32xf32>)
// CHECK:        arith.addf {{.*}} : vector<16xf32>
// CHECK:        arith.subf {{.*}} : vector<8xf32>
func.func @a_float_sum(%x: memref<?xf32>, %y: memref<?xf32>, %m: index) {
  tenfold.kernel () in () {
    %s = tenfold.kernel add (%j) in (%m) {
      %a = tenfold.load %x[%j] : memref<?xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[0] : memref<?xf32>
  }
  return
}
