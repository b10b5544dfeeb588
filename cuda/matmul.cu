// What cuBLASLt cannot do for a MatMul.
