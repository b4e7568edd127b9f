"""The crowd detector: a multikernel one-class SVM over motion descriptors."""
