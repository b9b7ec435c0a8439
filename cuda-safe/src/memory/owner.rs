//! What device, pinned and managed buffers have in common: each owns one whole allocation.

/// For a struct with the fields `allocation`, `len` and `element`. If the host sees the memory, the
/// comment says how to free what `into_raw` gives.
macro_rules! owner {
    ($(#[$freeing:meta])* $name:ident on the host) => {
        owner!($name);

        impl<T: $crate::Pod> $name<T> {
            /// Returns the address, which is valid while the buffer lives. It is null for an empty
            /// buffer.
            pub fn as_raw(&self) -> *mut T {
                self.allocation.whole().host().cast()
            }

            /// Waits for all work on the buffer, and gives up ownership. The result does not keep
            /// its context alive.
            ///
            $(#[$freeing])*
            ///
            /// # Errors
            ///
            /// It fails with [`InUse`](crate::ErrorKind::InUse) while a graph uses the buffer, and with
            /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if an alignment of more than 256
            /// bytes has put the buffer past the start of its allocation. The buffer is then dropped.
            #[track_caller]
            pub fn into_raw(self) -> $crate::Result<*mut T> {
                let raw = self.as_raw();
                self.allocation.release().map(|_| raw)
            }
        }
    };
    ($name:ident) => {
        impl<T: $crate::Pod> $name<T> {
            pub(crate) fn wrap(allocation: $crate::memory::Allocation, len: usize) -> Self {
                let allocation = $crate::track::share(allocation).into();
                Self { allocation, len, element: std::marker::PhantomData }
            }

            /// Returns the context that it was made in.
            pub fn context(&self) -> &$crate::Context {
                self.allocation.whole().context()
            }
        }

        impl<T> std::fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))
                    .field("len", &self.len)
                    .field("memory", &self.allocation.whole())
                    .finish()
            }
        }

        $crate::memory::memory!(mut $name<T>, |all| $crate::View::new(all.allocation.whole(), all.len));
    };
}

pub(super) use owner;
