// RUN: tenfold-opt %s -p tenfold-cpu-mark-products --split-input-file | filecheck %s

// CHECK-LABEL: @gram
// CHECK:       tenfold.contract {{.*}} {strategy = #tenfold.symmetric}
func.func @gram(%a: memref<500x100xf16>, %c: memref<100x100xf32>) {
  tenfold.kernel (%i, %j) in (100, 100) {
    %s = tenfold.kernel add (%k) in (500) {
      %x = tenfold.load %a[%i + 100 * %k] : memref<500x100xf16>
      %wide_x = tenfold.convert %x : f16 -> f32
      %y = tenfold.load %a[100 * %k + %j] : memref<500x100xf16>
      %wide_y = tenfold.convert %y : f16 -> f32
      %p = tenfold.contract %wide_x, %wide_y : f32
      tenfold.yield %p : f32
    }
    tenfold.store %s, %c[100 * %i + %j] : memref<100x100xf32>
  }
  return
}

// -----

// CHECK-LABEL: @shifted
// CHECK:       tenfold.contract %x, %y : f32
func.func @shifted(%a: memref<501x100xf32>, %c: memref<100x100xf32>) {
  tenfold.kernel (%i, %j) in (100, 100) {
    %s = tenfold.kernel add (%k) in (500) {
      %x = tenfold.load %a[%i + 100 * %k] : memref<501x100xf32>
      %y = tenfold.load %a[100 * %k + %j + 100] : memref<501x100xf32>
      %p = tenfold.contract %x, %y : f32
      tenfold.yield %p : f32
    }
    tenfold.store %s, %c[100 * %i + %j] : memref<100x100xf32>
  }
  return
}

// -----

// CHECK-LABEL: @squared
// CHECK:       tenfold.contract %x, %y : f32
func.func @squared(%a: memref<200x200xf32>, %c: memref<200x200xf32>) {
  tenfold.kernel (%i, %j) in (200, 200) {
    %s = tenfold.kernel add (%k) in (200) {
      %x = tenfold.load %a[200 * %i + %k] : memref<200x200xf32>
      %y = tenfold.load %a[200 * %k + %j] : memref<200x200xf32>
      %p = tenfold.contract %x, %y : f32
      tenfold.yield %p : f32
    }
    tenfold.store %s, %c[200 * %i + %j] : memref<200x200xf32>
  }
  return
}

// -----

// CHECK-LABEL: @thin
// CHECK:       tenfold.contract {{.*}} {strategy = #tenfold.thin<8>}
func.func @thin(%a: memref<4000x200xf32>, %b: memref<200x5xf32>, %c: memref<4000x5xf32>) {
  tenfold.kernel (%i, %j) in (4000, 5) {
    %s = tenfold.kernel add (%k) in (200) {
      %x = tenfold.load %a[200 * %i + %k] : memref<4000x200xf32>
      %y = tenfold.load %b[5 * %k + %j] : memref<200x5xf32>
      %p = tenfold.contract %x, %y : f32
      tenfold.yield %p : f32
    }
    tenfold.store %s, %c[5 * %i + %j] : memref<4000x5xf32>
  }
  return
}
