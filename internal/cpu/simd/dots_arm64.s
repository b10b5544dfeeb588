#include "textflag.h"

// The routines of Dots, for one row of X. V0 to V3 are the sums, V4 to V7 sixteen
// decoded codes, and V16 to V19 the values of X that they meet. V31 is zero.

#define OUT        R0
#define X          R1
#define CODES      R2
#define SCALES     R3
#define ROW        R4
#define ROW_SCALES R5
#define COUNT      R6
#define LEFT       R7 // of the depth
#define SCALE_STEP R8
#define SPARE      R9

// The assembler lacks these. They take the numbers of vector registers, the result's last.
#define FCVTL(n, d)    WORD $(0x0E217800 | n<<5 | d)         // FP16 to FP32, the lower four
#define FCVTL2(n, d)   WORD $(0x4E217800 | n<<5 | d)
#define SXTL(n, d)     WORD $(0x0F08A400 | n<<5 | d)         // int8 to int16, the lower eight
#define SXTL2(n, d)    WORD $(0x4F08A400 | n<<5 | d)
#define USHL(m, n, d)  WORD $(0x6E604400 | m<<16 | n<<5 | d) // of int16
#define FADD4(m, n, d) WORD $(0x4E20D400 | m<<16 | n<<5 | d)
#define FADDP(m, n, d) WORD $(0x6E20D400 | m<<16 | n<<5 | d)
#define FMUL4(m, n, d) WORD $(0x6E20DC00 | m<<16 | n<<5 | d)

// BEGIN starts the loop over W's rows, and the one along a row. END closes both.
#define BEGIN \
	MOVD out+0(FP), OUT;             \
	MOVD codes+16(FP), ROW;          \
	MOVD scales+24(FP), ROW_SCALES;  \
	MOVD count+80(FP), COUNT;        \
	VEOR V31.B16, V31.B16, V31.B16;  \
row:                                 \
	MOVD x+8(FP), X;                 \
	MOVD depth+88(FP), LEFT;         \
	MOVD ROW, CODES;                 \
	MOVD ROW_SCALES, SCALES;         \
	VMOV V31.B16, V0.B16;            \
	VMOV V31.B16, V1.B16;            \
	VMOV V31.B16, V2.B16;            \
	VMOV V31.B16, V3.B16;            \
along:

#define END(step) \
	SUBS  $step, LEFT;               \
	BNE   along;                     \
	FADD4(1, 0, 0);                  \
	FADD4(3, 2, 2);                  \
	FADD4(2, 0, 0);                  \
	FADDP(0, 0, 0);                  \
	FADDP(0, 0, 0);                  \
	FMOVS factor+108(FP), F1;        \
	FMULS F1, F0;                    \
	FMOVS.P F0, 4(OUT);              \
	MOVD  stride+56(FP), SPARE;      \
	ADD   SPARE, ROW;                \
	MOVD  scaleStride+64(FP), SPARE; \
	ADD   SPARE, ROW_SCALES;         \
	SUBS  $1, COUNT;                 \
	BNE   row;                       \
	RET

#define LOAD_X VLD1.P 64(X), [V16.S4, V17.S4, V18.S4, V19.S4]

#define ACCUMULATE \
	LOAD_X;                     \
	VFMLA V16.S4, V4.S4, V0.S4; \
	VFMLA V17.S4, V5.S4, V1.S4; \
	VFMLA V18.S4, V6.S4, V2.S4; \
	VFMLA V19.S4, V7.S4, V3.S4

// WIDEN_BF16 takes V20 and V21.
#define WIDEN_BF16 \
	VZIP1 V20.H8, V31.H8, V4.H8; \
	VZIP2 V20.H8, V31.H8, V5.H8; \
	VZIP1 V21.H8, V31.H8, V6.H8; \
	VZIP2 V21.H8, V31.H8, V7.H8

// FP4_BLOCK takes a code from each byte of picks. V28 and V29 are the tables of low and high bytes.
#define FP4_BLOCK(picks, sum) \
	VTBL  picks.B16, [V28.B16], V22.B16; \
	VTBL  picks.B16, [V29.B16], V23.B16; \
	VZIP1 V23.B16, V22.B16, V20.B16;     \
	VZIP2 V23.B16, V22.B16, V21.B16;     \
	WIDEN_BF16;                          \
	LOAD_X;                              \
	FMUL4(16, 4, 4);                     \
	VFMLA V17.S4, V5.S4, V4.S4;          \
	VFMLA V18.S4, V6.S4, V4.S4;          \
	VFMLA V19.S4, V7.S4, V4.S4;          \
	MOVB  (SCALES), SPARE;               \
	ADD   SCALE_STEP, SCALES;            \
	LSL   $7, SPARE;                     \
	VDUP  SPARE, V5.H8;                  \
	FCVTL(5, 5);                         \
	VFMLA V5.S4, V4.S4, sum.S4

TEXT ·dots32NEON(SB), NOSPLIT, $0-112
	BEGIN
	VLD1.P 64(CODES), [V4.S4, V5.S4, V6.S4, V7.S4]
	ACCUMULATE
	END(16)

TEXT ·dots16NEON(SB), NOSPLIT, $0-112
	BEGIN
	VLD1.P 32(CODES), [V20.H8, V21.H8]
	WIDEN_BF16
	ACCUMULATE
	END(16)

TEXT ·dots8NEON(SB), NOSPLIT, $0-112
	MOVD  shift+96(FP), SPARE
	VDUP  SPARE, V28.H8
	MOVWU mask+104(FP), SPARE
	VDUP  SPARE, V29.S4
	BEGIN
	VLD1.P 16(CODES), [V22.B16]
	SXTL(22, 20)
	SXTL2(22, 21)
	USHL(28, 20, 20)
	USHL(28, 21, 21)
	VAND V29.B16, V20.B16, V20.B16
	VAND V29.B16, V21.B16, V21.B16
	FCVTL(20, 4)
	FCVTL2(20, 5)
	FCVTL(21, 6)
	FCVTL2(21, 7)
	ACCUMULATE
	END(16)

TEXT ·dots4NEON(SB), NOSPLIT, $0-112
	MOVD  tables+32(FP), SPARE
	VLD1  (SPARE), [V28.B16, V29.B16]
	VMOVI $15, V30.B16
	MOVD  scaleStep+72(FP), SCALE_STEP
	BEGIN
	VLD1.P 16(CODES), [V22.B16]
	VUSHR  $4, V22.B16, V23.B16
	VAND   V30.B16, V22.B16, V22.B16
	VZIP1  V23.B16, V22.B16, V24.B16
	VZIP2  V23.B16, V22.B16, V25.B16
	FP4_BLOCK(V24, V0)
	FP4_BLOCK(V25, V1)
	END(32)
