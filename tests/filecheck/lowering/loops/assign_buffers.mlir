// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-assign-buffers | filecheck %s

// The first temporary is free again before the result is allocated, which is never freed.
// CHECK:      %a = memref.alloc(%n)
// CHECK:      %b = memref.alloc(%n)
// CHECK:      } {iterator = #tenfold.parallel}
// CHECK-NEXT: memref.dealloc %a
// CHECK:      %out = memref.alloc(%n)
// CHECK:      memref.dealloc %b
// CHECK-NEXT: return %out
func.func @chain(%s: f32, %n: index) -> memref<?xf32> {
  %out = tenfold.alloc(%n) : memref<?xf32>
  %a = tenfold.alloc(%n) : memref<?xf32>
  %b = tenfold.alloc(%n) : memref<?xf32>
  tenfold.kernel (%i) in (%n) {
    tenfold.store %s, %a[%i] : memref<?xf32>
  }
  tenfold.kernel (%i) in (%n) {
    %v = tenfold.load %a[%i] : memref<?xf32>
    tenfold.store %v, %b[%i] : memref<?xf32>
  }
  tenfold.kernel (%i) in (%n) {
    %v = tenfold.load %b[%i] : memref<?xf32>
    tenfold.store %v, %out[%i] : memref<?xf32>
  }
  return %out : memref<?xf32>
}
