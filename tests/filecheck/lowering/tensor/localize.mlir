// RUN: tenfold-opt %s -p tenfold-localize | filecheck %s

// CHECK-LABEL: @a_tensor_enters_a_branch_through_memory
// CHECK:       %[[E:\w+]] = tenfold.exp
// CHECK-NEXT:  %tmp = tenfold.alloc : memref<8xf32>
// CHECK-NEXT:  tenfold.write %[[E]], %tmp
// CHECK-NEXT:  scf.if %c {
// CHECK-NEXT:    %[[R:\w+]] = tenfold.read %tmp
// CHECK-NEXT:    tenfold.write %[[R]], %x
func.func @a_tensor_enters_a_branch_through_memory(%x: memref<8xf32>, %c: i1) {
  %a = tenfold.read %x : memref<8xf32>
  %e = tenfold.exp %a : tensor<8xf32>
  scf.if %c {
    tenfold.write %e, %x : memref<8xf32>
  }
  return
}

// CHECK-LABEL: @an_item_becomes_a_load
// CHECK:       tenfold.write %total, %tmp : memref<i1>
// CHECK-NEXT:  %[[OK:\w+]] = tenfold.load %tmp[0]
// CHECK-NEXT:  tenfold.check %[[OK]]
func.func @an_item_becomes_a_load(%x: memref<8xi1>) {
  %a = tenfold.read %x : memref<8xi1>
  %total = tenfold.reduce bitwise_and %a [0] : tensor<8xi1>
  %ok = tenfold.item %total : tensor<i1> -> i1
  tenfold.check %ok else ValueError "bad" : i1
  return
}
