//! Matrices: borrowed, mutably borrowed and owned. Each has checked its layout against its data.

use std::borrow::Cow;
use std::marker::PhantomData;

use crate::memory::SharedPointer;
use crate::{CachePolicy, Element, ElementType, Error, Identity, Layout};

/// An operand: borrowed elements, and how to read them.
#[derive(Clone, Debug)]
pub struct MatrixRef<'a> {
    pub(crate) first: SharedPointer<u8>,
    borrow: PhantomData<&'a [u8]>,
    pub(crate) element: ElementType,
    pub(crate) layout: Cow<'a, Layout>,
    pub(crate) zero_point: i32,
    pub(crate) identity: Option<&'a Identity>,
    pub(crate) policy: CachePolicy,
}

impl<'a> MatrixRef<'a> {
    /// Views `data` as a matrix. It has no [`Identity`], so it is never cached.
    pub fn new<T: Element>(data: &'a [T], layout: Layout) -> Result<Self, Error> {
        Self::checked(T::TYPE, bytemuck::cast_slice(data), Cow::Owned(layout))
    }

    /// Like [`MatrixRef::new`], for a type that is known only at run time.
    pub fn from_bytes(
        element: ElementType,
        bytes: &'a [u8],
        layout: &'a Layout,
    ) -> Result<Self, Error> {
        Self::checked(element, bytes, Cow::Borrowed(layout))
    }

    fn checked(
        element: ElementType,
        bytes: &'a [u8],
        layout: Cow<'a, Layout>,
    ) -> Result<Self, Error> {
        check(element, bytes, &layout)?;
        Ok(Self::unchecked(element, bytes.as_ptr(), layout))
    }

    /// Views part of a matrix whose other parts may be borrowed too, as in a factorisation.
    ///
    /// # Safety
    /// Counted from `first`, each element of `layout` must be valid and unchanged for `'a`.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw_parts<T: Element>(first: *const T, layout: Layout) -> Self {
        Self::unchecked(T::TYPE, first.cast(), Cow::Owned(layout))
    }

    fn unchecked(element: ElementType, first: *const u8, layout: Cow<'a, Layout>) -> Self {
        let (first, policy) = (SharedPointer(first.cast_mut()), CachePolicy::default());
        Self { first, borrow: PhantomData, element, layout, zero_point: 0, identity: None, policy }
    }

    /// Sets the stored value that stands for zero. Only 8-bit operands can have one.
    pub fn with_zero_point(self, zero_point: i32) -> Self {
        Self { zero_point, ..self }
    }

    /// Says when the packed form is kept. It has no effect without an [`Identity`].
    pub fn with_cache_policy(self, policy: CachePolicy) -> Self {
        Self { policy, ..self }
    }

    /// Names the data, for callers that own their storage. One identity stands for one slice, and
    /// the caller must call [`Identity::invalidate`] whenever it changes; [`Matrix`] does both.
    pub fn with_identity(self, identity: &'a Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// The same elements with rows and columns exchanged.
    pub fn transposed(self) -> Self {
        Self { layout: Cow::Owned(self.layout.into_owned().transposed()), ..self }
    }
}

/// A destination. Its earlier contents are read only by an [`Accumulation`](crate::Accumulation).
#[derive(Debug)]
pub struct MatrixMut<'a> {
    pub(crate) first: SharedPointer<u8>,
    borrow: PhantomData<&'a mut [u8]>,
    pub(crate) element: ElementType,
    pub(crate) layout: Cow<'a, Layout>,
    pub(crate) zero_point: i32,
}

impl<'a> MatrixMut<'a> {
    /// Views `data` as a matrix. No two of the layout's elements may share a place.
    pub fn new<T: Element>(data: &'a mut [T], layout: Layout) -> Result<Self, Error> {
        Self::checked(T::TYPE, bytemuck::cast_slice_mut(data), Cow::Owned(layout))
    }

    /// Like [`MatrixMut::new`], for a type that is known only at run time.
    pub fn from_bytes(
        element: ElementType,
        bytes: &'a mut [u8],
        layout: &'a Layout,
    ) -> Result<Self, Error> {
        Self::checked(element, bytes, Cow::Borrowed(layout))
    }

    fn checked(
        element: ElementType,
        bytes: &'a mut [u8],
        layout: Cow<'a, Layout>,
    ) -> Result<Self, Error> {
        check(element, bytes, &layout)?;
        if !layout.is_free_of_overlap() {
            return Err(Error::OverlappingDestination);
        }
        Ok(Self::unchecked(element, bytes.as_mut_ptr(), layout))
    }

    /// Like [`MatrixRef::from_raw_parts`].
    ///
    /// # Safety
    /// Counted from `first`, each element of `layout` must be valid, have a place of its own, and be
    /// used by nothing else for `'a`.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw_parts<T: Element>(first: *mut T, layout: Layout) -> Self {
        Self::unchecked(T::TYPE, first.cast(), Cow::Owned(layout))
    }

    fn unchecked(element: ElementType, first: *mut u8, layout: Cow<'a, Layout>) -> Self {
        Self { first: SharedPointer(first), borrow: PhantomData, element, layout, zero_point: 0 }
    }

    /// Sets the stored value that stands for zero, in a `u8`, `i8` or `i16` destination.
    pub fn with_zero_point(self, zero_point: i32) -> Self {
        Self { zero_point, ..self }
    }
}

fn check(element: ElementType, bytes: &[u8], layout: &Layout) -> Result<(), Error> {
    let elements = bytes.len() / element.bytes();
    if !layout.fits(elements) {
        return Err(Error::OutOfBounds { elements });
    }
    if elements > 0 && !bytes.as_ptr().addr().is_multiple_of(element.bytes()) {
        return Err(Error::Misaligned(element));
    }
    Ok(())
}

/// A matrix that owns its elements, and so can be cached: writing to it or dropping it drops its
/// packed forms.
#[derive(Debug)]
pub struct Matrix<T> {
    data: Vec<T>,
    layout: Layout,
    identity: Identity,
}

impl<T: Element> Matrix<T> {
    /// Takes `data` as a matrix.
    pub fn new(data: Vec<T>, layout: Layout) -> Result<Self, Error> {
        check(T::TYPE, bytemuck::cast_slice(&data), &layout)?;
        Ok(Self { data, layout, identity: Identity::new() })
    }

    /// The elements, as stored.
    pub fn data(&self) -> &[T] {
        &self.data
    }

    /// The elements, to be changed.
    pub fn data_mut(&mut self) -> &mut [T] {
        self.identity.invalidate();
        &mut self.data
    }

    /// Where the elements lie.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// This matrix as an operand.
    pub fn view(&self) -> MatrixRef<'_> {
        MatrixRef::from_bytes(T::TYPE, bytemuck::cast_slice(&self.data), &self.layout)
            .expect("`new` checked the layout")
            .with_identity(&self.identity)
    }

    /// This matrix as a destination.
    pub fn view_mut(&mut self) -> Result<MatrixMut<'_>, Error> {
        self.identity.invalidate();
        MatrixMut::from_bytes(T::TYPE, bytemuck::cast_slice_mut(&mut self.data), &self.layout)
    }
}
