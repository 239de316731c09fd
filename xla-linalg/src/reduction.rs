//! Similarities that clear all under the diagonal below the main one.

use num_traits::Float;

use crate::item::Item;
use crate::matrix::MatMut;
use crate::number::{Number, Real};
use crate::reflector::{clear, reflect};
use crate::tools::{Tools, matrix_bytes};
use crate::vector::{add_multiple, inner_products, total, vectorised};

pub fn scratch_bytes<T>(size: usize) -> usize {
    4 * matrix_bytes::<T>(size, 1)
}

pub fn hessenberg<T: Number>(mut item: Item<'_>, tools: &mut Tools<'_>) {
    let mut a = tools.copy_of(item.matrix::<T>(0));
    let along = tools.vector::<T>(a.dims()[0]);
    for (next, tau) in (1..).zip(item.result_vector::<T>(1)).take_while(|_| !tools.is_cancelled()) {
        let [done, mut rest] = a.again().split_columns(next);
        let own = &mut done.into_column(next - 1)[next..];
        *tau = clear(own);
        let v = |j: usize| if j == 0 { T::ONE } else { own[j] };
        vectorised(
            #[inline(always)]
            || {
                along.fill(T::ZERO);
                for j in 0..own.len() {
                    add_multiple(along, v(j), rest.column(j));
                }
                for j in (0..own.len()).filter(|_| *tau != T::ZERO) {
                    add_multiple(rest.column(j), -*tau * v(j).conjugate(), along);
                }
            },
        );
        reflect(&own[1..], tau.conjugate(), rest.part(next.., ..));
    }
    tools.copy(item.result_matrix(0), a.view());
}

/// The upper form is the lower one, counted from the far corner.
pub fn tridiagonal<T: Number>(mut item: Item<'_>, tools: &mut Tools<'_>, lower: bool) {
    let mut a = tools.copy_of(item.matrix::<T>(0));
    let (size, taus) = (a.dims()[0], item.result_vector(3));
    if !lower {
        turn_round(&mut a);
    }
    make_tridiagonal(a.again(), taus, tools);
    if !lower {
        turn_round(&mut a);
        taus.reverse();
    }
    let (diagonal, beside) = (item.result_vector::<T::Part>(1), item.result_vector::<T::Part>(2));
    (0..size).for_each(|i| diagonal[i] = a[(i, i)].re());
    (1..size).for_each(|i| beside[i - 1] = a[if lower { (i, i - 1) } else { (i - 1, i) }].re());
    tools.copy(item.result_matrix(0), a.view());
}

fn turn_round<T: Number>(a: &mut MatMut<'_, T>) {
    let size = a.dims()[0];
    (0..size).for_each(|j| a.column(j).reverse());
    (0..size / 2).for_each(|j| a.again().transposed().swap_rows(j, size - 1 - j));
}

/// Reduces the Hermitian matrix that has this lower triangle, whose columns are contiguous.
///
/// A reflector changes what is left by `v wᴴ + w vᴴ`, where `w` follows from that times `v`. Each
/// pass over the matrix makes one reflector's change, and takes the product for the next.
pub fn make_tridiagonal<T: Number>(mut a: MatMut<'_, T>, taus: &mut [T], tools: &mut Tools<'_>) {
    let (size, mut tools) = (a.dims()[0], tools.inner());
    let [mut v, mut w, mut next, mut product] = [(); 4].map(|()| tools.vector::<T>(size));
    v.fill(T::ZERO);
    w.fill(T::ZERO);
    for j in (0..size).take_while(|_| !tools.is_cancelled()) {
        let column = &mut a.column(j)[j..];
        vectorised(
            #[inline(always)]
            || {
                add_multiple(column, -w[j].conjugate(), &v[j..]);
                add_multiple(column, -v[j].conjugate(), &w[j..]);
            },
        );
        column[0] = T::of(column[0].re());
        let (Some(tau), start) = (taus.get_mut(j), j + 1) else { break };
        *tau = clear(&mut column[1..]);
        next[start..].copy_from_slice(&column[1..]);
        next[start] = T::ONE;
        product[start..].fill(T::ZERO);
        vectorised(
            #[inline(always)]
            || {
                let mut pass = Pass { v, w, next, product };
                for first in (start..size - 1).step_by(2) {
                    pass.over(first, a.columns_from::<2>(first));
                }
                if (size - start) % 2 == 1 {
                    pass.over(size - 1, a.columns_from::<1>(size - 1));
                }
                let (next, product) = (&next[start..], &mut product[start..]);
                for element in &mut *product {
                    *element *= *tau;
                }
                let [overlap] = inner_products(product, [next]);
                add_multiple(product, -(*tau * overlap).times(T::Part::nearest(2.0).recip()), next);
            },
        );
        (v, w, next, product) = (next, product, v, w);
    }
}

struct Pass<'a, T> {
    v: &'a [T],
    w: &'a [T],
    next: &'a [T],
    product: &'a mut [T],
}

impl<T: Number> Pass<'_, T> {
    /// Takes neighbouring columns from their diagonals down. Each element serves its mirror image too.
    #[inline(always)]
    fn over<const N: usize>(&mut self, first: usize, mut columns: [&mut [T]; N]) {
        const LANES: usize = 8;
        let Self { v, w, next, .. } = *self;
        let factors: [_; N] = std::array::from_fn(|k| {
            [-w[first + k].conjugate(), -v[first + k].conjugate(), next[first + k]]
        });
        // Whole groups of lanes end with the matrix, so that a group lies alike in every pass.
        let size = v.len();
        let split = first + N + (size - first - N) % LANES;
        let mut sums = [T::ZERO; N];
        for (k, [of_v, of_w, own]) in factors.into_iter().enumerate() {
            for i in first + k..split {
                let element = columns[k][i].add_product(of_v, v[i]).add_product(of_w, w[i]);
                columns[k][i] = element;
                if i == first + k {
                    sums[k] = own.times(element.re());
                } else {
                    sums[k] = sums[k].add_product(element.conjugate(), next[i]);
                    self.product[i] = self.product[i].add_product(element, own);
                }
            }
        }
        let mut lanes = [[T::ZERO; LANES]; N];
        let product = self.product[split..size].as_chunks_mut::<LANES>().0;
        let [v, w, next] =
            [v, w, next].map(|x| &x[split..].as_chunks::<LANES>().0[..product.len()]);
        let columns =
            columns.each_mut().map(|x| &mut x[split..].as_chunks_mut::<LANES>().0[..product.len()]);
        for (group, product) in product.iter_mut().enumerate() {
            let (v, w, next, mut sums) = (v[group], w[group], next[group], *product);
            for (k, [of_v, of_w, own]) in factors.into_iter().enumerate() {
                let mut elements = columns[k][group];
                for (i, element) in elements.iter_mut().enumerate() {
                    *element = element.add_product(of_v, v[i]).add_product(of_w, w[i]);
                    lanes[k][i] = lanes[k][i].add_product(element.conjugate(), next[i]);
                    sums[i] = sums[i].add_product(*element, own);
                }
                columns[k][group] = elements;
            }
            *product = sums;
        }
        for (k, lanes) in std::hint::black_box(lanes).into_iter().enumerate() {
            self.product[first + k] += sums[k] + total(lanes);
        }
    }
}
