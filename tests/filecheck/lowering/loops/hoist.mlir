// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cpu-tile,tenfold-cpu-vectorize,tenfold-hoist | filecheck %s

// exp(row) is computed once for a block of rows.
// CHECK:      scf.for %j =
// CHECK-NEXT:   vector.transfer_read %row_view[%j]
// CHECK-NEXT:   math.exp %{{\w+}} : vector<32xf32>
// CHECK-NEXT:   scf.for %i
// CHECK-NEXT:     memref.load %column_view[%i]
func.func @outer(%row: memref<?xf32>, %column: memref<?xf32>, %y: memref<?xf32>, %n: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %a = tenfold.load %row[%j] : memref<?xf32>
    %b = tenfold.exp %a : f32
    %c = tenfold.load %column[%i] : memref<?xf32>
    %d = tenfold.multiply %b, %c : f32
    tenfold.store %d, %y[%n * %i + %j] : memref<?xf32>
  }
  return
}

// If the scan has no points, then `x` need have no elements.
// CHECK-LABEL: @may_be_empty
// CHECK:       %x_view = memref.reinterpret_cast {{.*}}{loads = #tenfold.pinned}
// CHECK:       scf.for %j =
// CHECK-NEXT:    {{memref.load|vector.transfer_read}} %x_view[%i
func.func @may_be_empty(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    tenfold.kernel sequential (%j) in (%m) {
      %a = tenfold.load %x[%i] : memref<?xf32>
      %b = tenfold.running add %a : f32
      tenfold.store %b, %y[%m * %i + %j] : memref<?xf32>
    } {loads = #tenfold.may_be_empty}
  }
  return
}
