# Only these objects may use instructions beyond the baseline. Each is empty on other CPUs.
MACHINE := $(shell $(CC) -dumpmachine)

ifneq ($(filter x86_64-%,$(MACHINE)),)
AVX2_FLAGS := -mavx2 -mfma -mf16c
AVX512_FLAGS := $(AVX2_FLAGS) -mavx512f -mavx512bw
%/avx2.o %/avxvnni_emulated.o: TARGET_FLAGS := $(AVX2_FLAGS)
%/avxvnni.o: TARGET_FLAGS := $(AVX2_FLAGS) -mavxvnni
%/avx512.o %/avx512vnni_emulated.o: TARGET_FLAGS := $(AVX512_FLAGS)
%/avx512vnni.o: TARGET_FLAGS := $(AVX512_FLAGS) -mavx512vnni
endif

ifneq ($(filter aarch64-%,$(MACHINE)),)
%/neon.o: TARGET_FLAGS := -march=armv8.2-a+dotprod
endif
