# Only these objects may use instructions beyond the baseline. Each is empty on other CPUs.
# Tracking the variables of unrolled kernels for a debugger would double the time to compile them.
KERNEL_FLAGS := $(if $(filter -g,$(CFLAGS)),-g1) \
	$(if $(findstring -fsanitize,$(CFLAGS)),-DINFER_NO_UNROLL)
AVX2_FLAGS := $(KERNEL_FLAGS) -mavx2 -mfma -mf16c
AVX512_FLAGS := $(AVX2_FLAGS) -mavx512f -mavx512bw
MACHINE := $(or $(CROSS),$(firstword $(subst -, ,$(shell $(CC) -dumpmachine))))

%/portable.o %/compute/layout.o: TARGET_FLAGS := $(KERNEL_FLAGS)
# Setting errno would keep square roots out of vectors.
%/blocks/quant.o: TARGET_FLAGS := -fno-math-errno

ifeq ($(MACHINE),x86_64)
%/blocks/quant_avx2.o: TARGET_FLAGS := -fno-math-errno -mavx2
%/avx2.o: TARGET_FLAGS := $(AVX2_FLAGS)
%_emulated.o: TARGET_FLAGS := $(AVX2_FLAGS) -Wno-psabi
%/avxvnni.o: TARGET_FLAGS := $(AVX2_FLAGS) -mavxvnni
%/avx512.o: TARGET_FLAGS := $(AVX512_FLAGS)
%/vbmi.o: TARGET_FLAGS := $(AVX512_FLAGS) -mavx512vbmi
%/avx512vnni.o: TARGET_FLAGS := $(AVX512_FLAGS) -mavx512vnni
endif

ifeq ($(MACHINE),aarch64)
%/neon.o: TARGET_FLAGS := $(KERNEL_FLAGS) -march=armv8.2-a+dotprod
endif

# Under -std=c11 GCC computes floats as doubles on this CPU, which would change the results.
ifeq ($(MACHINE),s390x)
COMPILE_FLAGS += -fexcess-precision=fast
endif
