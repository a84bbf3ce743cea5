"""The gradient of a recurrence, as a second recurrence that runs in the opposite order.

    a[t,j] := a[t-1,i] * A[i,j]       -->       da[t,i] := seed[t,i] + da[t+1,j] * A[i,j]
                                                dA[i,j] := a[t-1,i] * da[t,j]

`reverse` puts that together. The manual's page on gradients says what each of the other modules adds.
"""
