//! Lets a context or a stream hold the state of higher modules without naming them.

use std::any::{Any, TypeId};
use std::sync::OnceLock;

/// Room for one value of each of `N` types. A value is made by its first use.
pub(crate) struct Slots<const N: usize>([OnceLock<(TypeId, Box<dyn Any + Send + Sync>)>; N]);

impl<const N: usize> Slots<N> {
    /// Returns the value of type `T`. It takes no lock once that exists.
    #[inline]
    pub(crate) fn get<T: Any + Default + Send + Sync>(&self) -> &T {
        self.find().unwrap_or_else(|| self.make())
    }

    #[cold]
    fn make<T: Any + Default + Send + Sync>(&self) -> &T {
        let new = || (TypeId::of::<T>(), Box::<T>::default() as _);
        let mut values = self.0.iter().map(|slot| slot.get_or_init(new));
        values.find_map(|(_, value)| value.downcast_ref()).expect("there is a slot for every type")
    }

    /// Returns the value of type `T`, if it has been made.
    #[inline]
    pub(crate) fn find<T: Any>(&self) -> Option<&T> {
        let mut made = self.0.iter().map_while(OnceLock::get);
        made.find(|(id, _)| *id == TypeId::of::<T>())?.1.downcast_ref()
    }
}

impl<const N: usize> Default for Slots<N> {
    fn default() -> Self {
        Self([const { OnceLock::new() }; N])
    }
}
