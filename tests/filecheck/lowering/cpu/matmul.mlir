// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cpu-matmul | filecheck %s

// CHECK:         "scf.parallel"
// CHECK:         scf.for %slab
// CHECK-NOT:       %a_view
// CHECK:           tenfold.prefetch %b_view
// CHECK:           vector.transfer_read %b_view
// CHECK-NEXT:      vector.transfer_write %{{\w+}}, %right_view
// CHECK:           scf.for %strip
// CHECK:             scf.for %chain
// CHECK:               scf.for %panel
// The left factor is read where it lies.
// CHECK:                 memref.load %a_view
// CHECK-COUNT-6:         vector.fma {{.*}} : vector<16xf32>
// CHECK:                 scf.if %is_later
// The epilogue runs on the micro-tile.
// CHECK:                 arith.select %is_last
// CHECK:                 %[[SUM:\w+]] = memref.load %sums_view
// CHECK-NEXT:            %[[E:\w+]] = math.exp %[[SUM]]
// CHECK-NEXT:            memref.store %[[E]], %c_view
// CHECK-NOT:     memref.store
// CHECK:         scf.reduce
func.func @product(%a: memref<?xf32>, %b: memref<?xf32>, %c: memref<?xf32>, %n: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %s = tenfold.kernel add (%k) in (%n) {
      %x = tenfold.load %a[%n * %i + %k] : memref<?xf32>
      %y = tenfold.load %b[%n * %k + %j] : memref<?xf32>
      %p = tenfold.contract %x, %y : f32
      tenfold.yield %p : f32
    }
    %e = tenfold.exp %s : f32
    tenfold.store %e, %c[%n * %i + %j] : memref<?xf32>
  }
  return
}

// A transposed right factor turns in squares, and a transposed left one is copied as it lies.
// CHECK-LABEL: @transposed
// CHECK:       scf.for %square
// CHECK:         vector.transfer_write {{.*}}, %right_view{{.*}} : vector<8x8xf32>
// CHECK:       scf.for %strips
// CHECK:         vector.transfer_write {{.*}}, %left_view{{.*}} : vector<8xf32>
// CHECK:         scf.for %strip
// CHECK:           memref.load %left_view
func.func @transposed(%a: memref<?xf32>, %b: memref<?xf32>, %c: memref<?xf32>, %n: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %s = tenfold.kernel add (%k) in (%n) {
      %x = tenfold.load %a[%i + %n * %k] : memref<?xf32>
      %y = tenfold.load %b[%k + %n * %j] : memref<?xf32>
      %p = tenfold.contract %x, %y : f32
      tenfold.yield %p : f32
    }
    tenfold.store %s, %c[%n * %i + %j] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @symmetric
// CHECK:       memref.store %{{\w+}}, %c_view{{\w*}}[%i{{\w*}}, %j{{\w*}}]
// CHECK:       %[[SUM:\w+]] = memref.load %sums_view{{\w*}}[%column, %row]
// CHECK-NEXT:  memref.store %[[SUM]], %c_view{{\w*}}[%row, %column]
func.func @symmetric(%a: memref<?xf32>, %c: memref<?xf32>, %n: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %s = tenfold.kernel add (%k) in (%n) {
      %x = tenfold.load %a[%i + %n * %k] : memref<?xf32>
      %y = tenfold.load %a[%n * %k + %j] : memref<?xf32>
      %p = tenfold.contract %x, %y {strategy = #tenfold.symmetric} : f32
      tenfold.yield %p : f32
    }
    tenfold.store %s, %c[%n * %i + %j] : memref<?xf32>
  }
  return
}
