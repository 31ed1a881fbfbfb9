// RUN: tenfold-opt %s -p tenfold-cuda-mark-serial | filecheck %s

// Only the kernel that is both small and in a loop is marked.
// CHECK:      tenfold.kernel (%outside)
// CHECK-NOT:  strategy = #tenfold.serial
// CHECK:      tenfold.kernel (%large)
// CHECK-NOT:  strategy = #tenfold.serial
// CHECK:      tenfold.kernel (%small)
// CHECK-NEXT:   tenfold.store
// CHECK-NEXT: } {strategy = #tenfold.serial}
func.func @fill(%x: memref<100xf32>, %s: f32, %start: i64, %stop: i64, %step: i64) {
  tenfold.kernel (%outside) in (3) {
    tenfold.store %s, %x[%outside] : memref<100xf32>
  }
  scf.for %t = %start to %stop step %step : i64 {
    tenfold.kernel (%large) in (100) {
      tenfold.store %s, %x[%large] : memref<100xf32>
    }
    tenfold.kernel (%small) in (3) {
      tenfold.store %s, %x[%small] : memref<100xf32>
    }
  }
  return
}
