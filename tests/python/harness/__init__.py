"""What the tests share: comparisons with eager, sample programs, and the targets they run on."""
