// RUN: tenfold-opt %s -p tenfold-cpu-mark-serial | filecheck %s

// CHECK-LABEL: @small_kernels_in_a_loop
// CHECK:       tenfold.store %s, %x[%outside]
// CHECK-NEXT:  }{{$}}
// CHECK:       tenfold.store %s, %x[%small]
// CHECK-NEXT:  } {strategy = #tenfold.serial}
// CHECK:       tenfold.store %s, %x[%large]
// CHECK-NEXT:  }{{$}}
// CHECK:       tenfold.store %dot, %x[0]
// CHECK-NEXT:  } {strategy = #tenfold.serial}
func.func @small_kernels_in_a_loop(%x: memref<9000xf32>, %s: f32, %zero: i64, %n: i64, %one: i64) {
  tenfold.kernel (%outside) in (8) {
    tenfold.store %s, %x[%outside] : memref<9000xf32>
  }
  scf.for %k = %zero to %n step %one : i64 {
    tenfold.kernel (%small) in (8) {
      tenfold.store %s, %x[%small] : memref<9000xf32>
    }
    tenfold.kernel (%large) in (9000) {
      tenfold.store %s, %x[%large] : memref<9000xf32>
    }
    %length = tenfold.size [%k]
    tenfold.kernel () in () {
      %dot = tenfold.kernel add (%j) in (%length) {
        %a = tenfold.load %x[%j + 1] : memref<9000xf32>
        tenfold.yield %a : f32
      }
      tenfold.store %dot, %x[0] : memref<9000xf32>
    }
  }
  return
}
