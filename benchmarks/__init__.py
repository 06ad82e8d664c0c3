"""Speed and accuracy benchmarks, which measure Tonefit through its public interfaces."""
