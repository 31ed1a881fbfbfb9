// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-split-folds | filecheck %s

// CHECK-LABEL: @column_sums
// CHECK:      %partial = tenfold.alloc
// CHECK:      scf.for %block = %{{\w+}} to %[[BLOCKS:\w+]] step
// CHECK-NEXT:   scf.for %chunk =
// CHECK:          scf.for %sweep =
// CHECK:            scf.for %[[I:\w+]] =
// CHECK-NEXT:         %[[PART:\w+]] = scf.for %j = %sweep to %m step
// CHECK:              %[[OLD:\w+]] = memref.load %partial_view[%block, %[[I]]]
// CHECK-NEXT:         %[[SO_FAR:\w+]] = arith.select %is_first, %{{\w+}}, %[[OLD]]
// CHECK-NEXT:         %[[NEW:\w+]] = arith.addf %[[SO_FAR]], %[[PART]]
// CHECK-NEXT:         memref.store %[[NEW]], %partial_view[%block, %[[I]]]
// CHECK-NEXT:       } {vector = #tenfold.across}
// CHECK:      scf.for %[[B:block_\w+]] = %{{\w+}} to %[[BLOCKS]]
// CHECK-NEXT:   memref.load %partial_view[%[[B]],
func.func @column_sums(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    %s = tenfold.kernel add (%j) in (%m) {
      %a = tenfold.load %x[%i + %n * %j] : memref<?xf32>
      tenfold.yield %a : f32
    } {strategy = #tenfold.split<columns>}
    tenfold.store %s, %y[%i] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @a_full_sum
// CHECK:      scf.for %block = %{{\w+}} to %[[BLOCKS:\w+]] step
// CHECK:        %[[FIRST:\w+]] = arith.muli %block,
// CHECK:        %[[PART:\w+]] = scf.for %j = %[[FIRST]] to %stop
// CHECK:        memref.store %[[PART]], %partial_view[%block]
// CHECK:      scf.for %[[B:block_\w+]] = %{{\w+}} to %[[BLOCKS]]
// CHECK-NEXT:   memref.load %partial_view[%[[B]]]
// CHECK:      strategy = #tenfold.over_blocks
func.func @a_full_sum(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) {
  tenfold.kernel () in () {
    %s = tenfold.kernel add (%j) in (%n) {
      %a = tenfold.load %x[%j] : memref<?xf32>
      tenfold.yield %a : f32
    } {strategy = #tenfold.split<rows>}
    tenfold.store %s, %y[0] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @any
// CHECK:      scf.for %block =
// CHECK:        %[[FIRST:\w+]] = arith.muli %block,
// CHECK:        memref.load %found_view[]
// CHECK:        %[[IS_LATE:\w+]] = arith.cmpi sgt, %block, %found
// CHECK-NEXT:   arith.select %[[IS_LATE]], %[[FIRST]], %n
// CHECK:        scf.if
// CHECK:          memref.store %{{\w+}}, %found_view[]
func.func @any(%x: memref<?xi1>, %y: memref<?xui8>, %n: index) {
  tenfold.kernel () in () {
    %s = tenfold.kernel bitwise_or (%j) in (%n) {
      %a = tenfold.load %x[%j] : memref<?xi1>
      %byte = tenfold.convert %a : i1 -> ui8
      tenfold.yield %byte : ui8
    } {strategy = #tenfold.split<search>}
    tenfold.store %s, %y[0] : memref<?xui8>
  }
  return
}

// One thread reduces all the columns of a block.
// CHECK-LABEL: @channel_sums
// CHECK:      scf.for %block =
// CHECK-NEXT:   scf.for %[[I:\w+]] = %{{\w+}} to %n step
// CHECK:          memref.store %{{\w+}}, %partial_view[%block, %[[I]]]
// CHECK-NEXT:   }{{$}}
// CHECK-NEXT: } {iterator = #tenfold.parallel}
func.func @channel_sums(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    %s = tenfold.kernel add (%j) in (%m) {
      %a = tenfold.load %x[%i + 3 * %j] : memref<?xf32>
      tenfold.yield %a : f32
    } {strategy = #tenfold.split<interleaved>}
    tenfold.store %s, %y[%i] : memref<?xf32>
  }
  return
}

// The pieces of a product are a batch of products.
// CHECK-LABEL: @a_deep_product
// CHECK:       scf.for %block
// CHECK:             tenfold.contract
// CHECK:             memref.store %{{\w+}}, %partial_view
func.func @a_deep_product(%a: memref<?xf32>, %c: memref<?xf32>, %n: index, %depth: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %s = tenfold.kernel add (%k) in (%depth) {
      %x = tenfold.load %a[%depth * %i + %k] : memref<?xf32>
      %y = tenfold.load %a[%n * %k + %j] : memref<?xf32>
      %p = tenfold.contract %x, %y : f32
      tenfold.yield %p : f32
    } {strategy = #tenfold.split<contraction>}
    tenfold.store %s, %c[%n * %i + %j] : memref<?xf32>
  }
  return
}

// A block of bytes yields only its maximum. The loop that carries indices runs over the best block.
// CHECK-LABEL: @argmax_of_bytes
// CHECK:         } {iterator = #tenfold.reduction<maximum>}
// CHECK:       } {iterator = #tenfold.parallel}
// CHECK:       } {iterator = #tenfold.reduction<maximum, index>, strategy = #tenfold.over_blocks}
// CHECK:       %[[START:\w+]] = arith.muli %best,
// CHECK:       scf.for %{{\w+}} = %[[START]] to %stop
func.func @argmax_of_bytes(%x: memref<?xui8>, %y: memref<?xi32>, %n: index) {
  tenfold.kernel () in () {
    %most, %first = tenfold.kernel maximum index (%j) in (%n) {
      %a = tenfold.load %x[%j] : memref<?xui8>
      %at = tenfold.position [%j]
      %i = tenfold.convert %at : i64 -> i32
      tenfold.yield %a, %i : ui8, i32
    } {strategy = #tenfold.split<rows>}
    tenfold.store %first, %y[0] : memref<?xi32>
  }
  return
}
