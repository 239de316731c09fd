use xla_backend_cpu::Stage;
use xla_jit::Emitter;

use crate::checked;

fn product(ty: &str, [batch, rows, depth, columns]: [usize; 4]) -> String {
    format!(
        "ENTRY main {{
           x = {ty}[{batch},{rows},{depth}] parameter(0)
           y = {ty}[{batch},{depth},{columns}] parameter(1)
           ROOT p = {ty}[{batch},{rows},{columns}] dot(x, y), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
             lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}}
         }}"
    )
}

#[test]
fn small_products_are_generated_with_every_kind_of_edge() {
    let sizes = [[1, 4, 20, 48], [3, 5, 7, 25], [2, 13, 9, 32], [1, 19, 33, 3], [40, 2, 30, 70]];
    for (ty, sizes) in ["f32", "f64"].into_iter().flat_map(|ty| sizes.map(|sizes| (ty, sizes))) {
        assert!(!checked(&product(ty, sizes), Stage::Fused).contains("matmul"), "{ty} {sizes:?}");
    }
}

#[test]
fn the_rows_of_a_small_product_share_their_loads() {
    let loops = checked(&product("f32", [1, 4, 20, 48]), Stage::Loops);
    let target = Emitter::default().target();
    let lanes = match (target.vector_bytes(), target.vector_registers()) {
        (64, 32) => 48,
        (32, 16) => 24,
        (16, 32) => 16,
        _ => 12,
    };
    let count = |op| loops.matches(&format!("f32x{lanes} = {op}")).count();
    assert_eq!((count("load"), count("muladd")), (1, 4), "{loops}");
}

#[test]
fn a_larger_product_goes_to_the_library() {
    assert!(checked(&product("f32", [1, 65, 64, 64]), Stage::Fused).contains("matmul"));
}

#[test]
fn narrow_operands_reach_the_matrix_kernels_unwidened() {
    use xla_gemm::ElementType::{Bf16, F32, I8, I32, U8};
    let cases = [("bf16", "bf16", "f32", [Bf16, Bf16], F32), ("u8", "s8", "s32", [U8, I8], I32)];
    for (lhs, rhs, wide, operands, sums) in cases {
        let text = format!(
            "ENTRY main {{
               a = {lhs}[80,80] parameter(0)
               b = {rhs}[80,80] parameter(1)
               wide_a = {wide}[80,80] convert(a)
               wide_b = {wide}[80,80] convert(b)
               ROOT c = {wide}[80,80] dot(wide_a, wide_b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
             }}"
        );
        let square = xla_gemm::Layout::row_major(80, 80);
        let kernel = xla_gemm::Context::new(1).kernel_name(sums, operands, [&square; 3]);
        let expected = format!("b2 = matmul(b0, b1)  {wide}[80,80] c  on {kernel}\n");
        assert_eq!(checked(&text, Stage::Fused), expected);
    }
}
