// RUN: tenfold-opt %s -p tenfold-store-values,tenfold-form-kernels,tenfold-merge-kernels,tenfold-generalize,tenfold-assign-buffers | filecheck %s

// The call keeps its place between the kernels, its numbers move to the wrapper, and its input is
// freed right after it.
// CHECK-LABEL: func.func private @between_kernels.body
// CHECK:       tenfold.store %{{\w+}}, %doubled[
// CHECK:       tenfold.library "numpy.sort" "in0, kind='stable'" at "model.py:3, in f"
// CHECK-SAME:  ins(%doubled[%{{\w+}}][%{{\w+}}][%{{\w+}}] : memref<?xf32>) outs(%sorted[%{{\w+}}][%{{\w+}}][%{{\w+}}] : memref<?xf32>)
// CHECK-NEXT:  memref.dealloc %doubled
// CHECK:       tenfold.load %sorted[
func.func @between_kernels(%x: memref<8xf32>) -> tensor<8xf32> {
  %doubled = tenfold.alloc : memref<8xf32>
  %sorted = tenfold.alloc : memref<8xf32>
  %a = tenfold.read %x : memref<8xf32>
  %b = tenfold.add %a, %a : tensor<8xf32>
  tenfold.write %b, %doubled : memref<8xf32>
  tenfold.library "numpy.sort" "in0, kind='stable'" at "model.py:3, in f" ins(%doubled[7][8][-1] : memref<8xf32>) outs(%sorted[0][8][1] : memref<8xf32>)
  %c = tenfold.read %sorted : memref<8xf32>
  %d = tenfold.add %c, %a : tensor<8xf32>
  return %d : tensor<8xf32>
}
