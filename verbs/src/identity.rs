//! Deciding whether two references to trait objects name the same handler.

use core::any::TypeId;
use core::marker::PhantomData;

/// Identifies a handler by its concrete type and its address.
///
/// The type distinguishes a struct from its first field, and one zero-sized handler from another. The address of a
/// zero-sized value is unspecified and is ignored, so all values of one zero-sized type are the same handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HandlerId {
    type_id: TypeId,
    address: Option<usize>,
}

impl HandlerId {
    /// Returns the identity of `handler`. `T` must be its concrete type, as `Self` is in a trait's provided method.
    pub fn new<T: ?Sized>(handler: &T) -> Self {
        let address = (size_of_val(handler) != 0).then(|| core::ptr::from_ref(handler).addr());
        Self { type_id: get_erased_type_id::<T>(), address }
    }
}

/// Returns the `TypeId` of `T` with its lifetimes erased. `TypeId::of` would require handler types to be `'static`.
#[expect(unsafe_code, reason = "a lifetime bound can be erased only by a transmute")]
fn get_erased_type_id<T: ?Sized>() -> TypeId {
    trait TypeMarker {
        fn get_type_id(&self) -> TypeId
        where
            Self: 'static;
    }

    impl<T: ?Sized> TypeMarker for PhantomData<T> {
        fn get_type_id(&self) -> TypeId
        where
            Self: 'static,
        {
            TypeId::of::<T>()
        }
    }

    // SAFETY: only the lifetime bound changes. The marker holds no data, so nothing borrowed is reachable through it,
    // and the `TypeId` is only compared, never used to downcast.
    let marker = unsafe { core::mem::transmute::<&dyn TypeMarker, &(dyn TypeMarker + 'static)>(&PhantomData::<T>) };
    marker.get_type_id()
}
