// RUN: tenfold-opt %s -p tenfold-cuda-fuse-reductions | filecheck %s

// CHECK-LABEL: @a_statement_joins_its_reduction
// CHECK:       scf.for
// CHECK-NEXT:    tenfold.kernel () in () {
// CHECK-NEXT:      tenfold.kernel maximum
// CHECK-NEXT:        %[[A:\w+]] = tenfold.load %x
// CHECK-NEXT:        tenfold.store %[[A]], %y
// CHECK-NEXT:        tenfold.yield %[[A]]
func.func @a_statement_joins_its_reduction(%x: memref<64xf32>, %y: memref<64xf32>, %top: memref<f32>, %n: i64) {
  scf.for %t = %n to %n step %n : i64 {
    tenfold.kernel (%i) in (64) {
      %a = tenfold.load %x[%i] : memref<64xf32>
      tenfold.store %a, %y[%i] : memref<64xf32>
    }
    tenfold.kernel () in () {
      %m = tenfold.kernel maximum (%i) in (64) {
        %b = tenfold.load %y[%i] : memref<64xf32>
        tenfold.yield %b : f32
      }
      tenfold.store %m, %top[0] : memref<f32>
    }
  }
  return
}

// CHECK-LABEL: @not_if_it_reads_other_elements
// CHECK:       scf.for
// CHECK-NEXT:    tenfold.kernel (%i) in (64)
func.func @not_if_it_reads_other_elements(%v: f32, %y: memref<65xf32>, %top: memref<f32>, %n: i64) {
  scf.for %t = %n to %n step %n : i64 {
    tenfold.kernel (%i) in (64) {
      tenfold.store %v, %y[%i] : memref<65xf32>
    }
    tenfold.kernel () in () {
      %m = tenfold.kernel maximum (%i) in (64) {
        %b = tenfold.load %y[%i + 1] : memref<65xf32>
        tenfold.yield %b : f32
      }
      tenfold.store %m, %top[0] : memref<f32>
    }
  }
  return
}

// CHECK-LABEL: @so_does_a_new_array_after_it
// CHECK:         tenfold.kernel maximum
// CHECK:           tenfold.store %{{\w+}}, %new
// CHECK:           tenfold.yield
// CHECK-NOT:     tenfold.kernel
func.func @so_does_a_new_array_after_it(%x: memref<64xf32>, %y: memref<64xf32>, %top: memref<f32>, %n: i64) {
  scf.for %t = %n to %n step %n : i64 {
    tenfold.kernel (%i) in (64) {
      %a = tenfold.load %x[%i] : memref<64xf32>
      tenfold.store %a, %y[%i] : memref<64xf32>
    }
    tenfold.kernel () in () {
      %m = tenfold.kernel maximum (%i) in (64) {
        %b = tenfold.load %y[%i] : memref<64xf32>
        tenfold.yield %b : f32
      }
      tenfold.store %m, %top[0] : memref<f32>
    }
    %new = tenfold.alloc : memref<64xf32>
    tenfold.kernel (%i) in (64) {
      %c = tenfold.load %y[%i] : memref<64xf32>
      tenfold.store %c, %new[%i] : memref<64xf32>
    }
    %first = tenfold.load %new[0] : memref<64xf32>
    tenfold.store %first, %x[0] : memref<64xf32>
  }
  return
}
