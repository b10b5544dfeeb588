#include "textflag.h"

// V0 to V23 are the sums, four to a row. V24 to V27 are a row of B's panel, and V28
// to V31 hold values of A. A strip of fewer than six rows computes its last row
// again in place of those it lacks, and does not store them.

#define A_STEP   R6
#define B_STRIDE R7
#define B_ROW    R8
#define B_PANEL  R9
#define COLUMN   R10 // in bytes
#define LEFT     R11 // of the depth
#define PANELS   R12
#define ROWS     R13
#define C_ROW    R14
#define ADDEND   R15
#define BIAS     R19
#define STRIDE   R20
#define STRIDE2  R21

// ROW_OF_A points next at the row after previous, if the strip has more than index rows.
#define ROW_OF_A(index, previous, next) \
	ADD  STRIDE, previous, next; \
	CMP  $index, ROWS;           \
	CSEL GT, next, previous, next

#define CLEAR(s0, s1, s2, s3) \
	VEOR s0.B16, s0.B16, s0.B16; \
	VEOR s1.B16, s1.B16, s1.B16; \
	VEOR s2.B16, s2.B16, s2.B16; \
	VEOR s3.B16, s3.B16, s3.B16

// ADD_SCALED adds factor times V24 to V27 to four sums.
#define ADD_SCALED(factor, s0, s1, s2, s3) \
	VFMLA V24.S4, factor.S4, s0.S4; \
	VFMLA V25.S4, factor.S4, s1.S4; \
	VFMLA V26.S4, factor.S4, s2.S4; \
	VFMLA V27.S4, factor.S4, s3.S4

#define ACCUMULATE(row, factor, s0, s1, s2, s3) \
	VLD1R.P (row)(A_STEP), [factor.S4]; \
	ADD_SCALED(factor, s0, s1, s2, s3)

// FINISH stores alpha*sums + bias + addend for one row, and leaves after the last.
// V28 is alpha, and V29 is 1: the assembler has no plain vector add.
#define FINISH(index, s0, s1, s2, s3) \
	CLEAR(V24, V25, V26, V27);                         \
	CBZ    BIAS, 2(PC);                                \
	VLD1   (BIAS), [V24.S4, V25.S4, V26.S4, V27.S4];   \
	VFMLA  s0.S4, V28.S4, V24.S4;                      \
	VFMLA  s1.S4, V28.S4, V25.S4;                      \
	VFMLA  s2.S4, V28.S4, V26.S4;                      \
	VFMLA  s3.S4, V28.S4, V27.S4;                      \
	CLEAR(s0, s1, s2, s3);                             \
	CBZ    ADDEND, 2(PC);                              \
	VLD1.P (ADDEND)(STRIDE2), [s0.S4, s1.S4, s2.S4, s3.S4]; \
	ADD_SCALED(V29, s0, s1, s2, s3);                   \
	VST1.P [s0.S4, s1.S4, s2.S4, s3.S4], (C_ROW)(STRIDE); \
	CMP    $(index+1), ROWS;                           \
	BEQ    next

// func stripNEON(c, a, b, addend, bias *float32, cStride, aStride, aStep, bStride, bPanel, addendStride, depth, panels, rows int, alpha float32)
TEXT ·stripNEON(SB), NOSPLIT, $0-116
	MOVD b+16(FP), B_PANEL
	MOVD aStep+56(FP), A_STEP
	MOVD bStride+64(FP), B_STRIDE
	MOVD addendStride+80(FP), STRIDE2
	MOVD panels+96(FP), PANELS
	MOVD rows+104(FP), ROWS
	MOVD $0, COLUMN

panel:
	MOVD a+8(FP), R0
	MOVD aStride+48(FP), STRIDE
	ROW_OF_A(1, R0, R1)
	ROW_OF_A(2, R1, R2)
	ROW_OF_A(3, R2, R3)
	ROW_OF_A(4, R3, R4)
	ROW_OF_A(5, R4, R5)
	CLEAR(V0, V1, V2, V3)
	CLEAR(V4, V5, V6, V7)
	CLEAR(V8, V9, V10, V11)
	CLEAR(V12, V13, V14, V15)
	CLEAR(V16, V17, V18, V19)
	CLEAR(V20, V21, V22, V23)
	MOVD B_PANEL, B_ROW
	MOVD depth+88(FP), LEFT

step:
	VLD1.P (B_ROW)(B_STRIDE), [V24.S4, V25.S4, V26.S4, V27.S4]
	ACCUMULATE(R0, V28, V0, V1, V2, V3)
	ACCUMULATE(R1, V29, V4, V5, V6, V7)
	ACCUMULATE(R2, V30, V8, V9, V10, V11)
	ACCUMULATE(R3, V31, V12, V13, V14, V15)
	ACCUMULATE(R4, V28, V16, V17, V18, V19)
	ACCUMULATE(R5, V29, V20, V21, V22, V23)
	SUBS   $1, LEFT
	BNE    step

	MOVWU alpha+112(FP), R0
	VDUP  R0, V28.S4
	MOVW  $0x3F800000, R0
	VDUP  R0, V29.S4
	MOVD  c+0(FP), C_ROW
	MOVD  cStride+40(FP), STRIDE
	MOVD  addend+24(FP), ADDEND
	MOVD  bias+32(FP), BIAS
	ADD   COLUMN, C_ROW
	CBZ   ADDEND, 2(PC)
	ADD   COLUMN, ADDEND
	CBZ   BIAS, 2(PC)
	ADD   COLUMN, BIAS
	FINISH(0, V0, V1, V2, V3)
	FINISH(1, V4, V5, V6, V7)
	FINISH(2, V8, V9, V10, V11)
	FINISH(3, V12, V13, V14, V15)
	FINISH(4, V16, V17, V18, V19)
	FINISH(5, V20, V21, V22, V23)

next:
	MOVD bPanel+72(FP), R0
	ADD  R0, B_PANEL
	ADD  $64, COLUMN
	SUBS $1, PANELS
	BNE  panel
	RET
