// RUN: tenfold-opt %s -p tenfold-cuda-stretch-loops,tenfold-cuda-stretch-loops | filecheck %s

// CHECK-LABEL: @counted
// CHECK:      %[[SPAN:\w+]] = tenfold.multiply %step, %trips
// CHECK-NEXT: scf.for %[[FIRST:\w+]] = %start to %stop step %[[SPAN]] iter_args(%[[SO_FAR:\w+]] = %s)
// CHECK:        scf.for %i = %[[FIRST]] to %{{\w+}} step %step iter_args(%a = %[[SO_FAR]])
// CHECK-NOT:  scf.for
// CHECK:      strategy = #tenfold.strips
func.func @counted(%s: f32, %start: i64, %stop: i64, %step: i64) -> f32 {
  %total = scf.for %i = %start to %stop step %step iter_args(%a = %s) -> (f32) : i64 {
    %b = tenfold.add %a, %s : f32
    scf.yield %b : f32
  }
  return %total : f32
}

// The outer loop goes on if the inner one ended only for lack of trips.
// CHECK-LABEL: @conditional
// CHECK:      scf.while
// CHECK-NEXT:   %{{\w+}}, %[[UNFINISHED:\w+]], %{{\w+}} = scf.while ({{.*}} = %trips)
// CHECK:          %[[BOTH:\w+]] = tenfold.bitwise_and %goes_on
// CHECK-NEXT:     scf.condition(%[[BOTH]]) %a, %goes_on
// CHECK:        scf.condition(%[[UNFINISHED]])
// CHECK:        tenfold.add
// CHECK:      strategy = #tenfold.strips
func.func @conditional(%s: f32, %limit: f32) -> f32 {
  %total = scf.while (%a = %s) : (f32) -> f32 {
    %goes_on = tenfold.less %a, %limit : f32
    scf.condition(%goes_on) %a : f32
  } do {
  ^body(%b: f32):
    %c = tenfold.add %b, %s : f32
    scf.yield %c : f32
  }
  return %total : f32
}
