//! Lets a context or a stream hold the state of higher modules without naming them.

use std::any::Any;
use std::sync::OnceLock;

/// Room for one value of each of `N` types. A value is made by its first use.
pub(crate) struct Slots<const N: usize>([OnceLock<Box<dyn Any + Send + Sync>>; N]);

impl<const N: usize> Slots<N> {
    /// Returns the value of type `T`. It takes no lock once that exists.
    #[inline]
    pub(crate) fn get<T: Any + Default + Send + Sync>(&self) -> &T {
        let mut values = self.0.iter().map(|slot| slot.get_or_init(|| Box::<T>::default()));
        values.find_map(|value| value.downcast_ref()).expect("there is a slot for every type")
    }
}

impl<const N: usize> Default for Slots<N> {
    fn default() -> Self {
        Self([const { OnceLock::new() }; N])
    }
}
