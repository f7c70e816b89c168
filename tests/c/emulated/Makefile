# Tests the kernels for instruction sets that an x86-64 machine may lack. From the repository's root:
#
#     make -f tests/c/emulated/Makefile -j2 SET=neon      # under qemu
#     make -f tests/c/emulated/Makefile -j2 SET=avx512    # through SIMDe
#
# It needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross, qemu-user and libsimde-dev.

here := tests/c/emulated
out := build/emulated/$(SET)
flags := -std=c11 -D_GNU_SOURCE -DTHINNET_VERSION='""' -DTHINNET_PROGRAM_TO_LIBRARIES='""' -fopenmp-simd -Wall -Wextra -Werror -Wno-missing-field-initializers \
         -Wno-format-truncation -Wno-psabi -fno-math-errno -ffunction-sections -fdata-sections -MMD -MP \
         -Iinclude -Isrc -Itests/c -I$(here)

folders := base graph ir ops constrain cpu/sparse cpu/integer cpu/simd cpu/update
sources := $(shell find $(addprefix src/,$(folders)) -name '*.c') $(wildcard tests/c/support/*.c)
kernels := $(shell find src -name '*.isa.c')
dot = $(filter %.dot.isa.c,$(kernels))
wide = $(filter %.wide.isa.c,$(kernels)) $(dot)
variant = $(patsubst %.c,$(out)/$(1)/%.o,$(2))

ifeq ($(SET),neon)
compiler := aarch64-linux-gnu-gcc
runner := qemu-aarch64 -cpu max -L /usr/aarch64-linux-gnu
tests := sparse integer simd_layers simd_tensors update
sources += src/cpu/isa.c
objects := $(call variant,portable,$(kernels)) $(call variant,neon_dot,$(dot))
else ifeq ($(SET),avx512)
compiler := gcc
tests := sparse integer
sources += $(here)/avx512/isa.c
# Only these have AVX-512 kernels. Their lesser sets are linked, but never run.
kernels := $(filter src/cpu/sparse/% src/cpu/integer/%,$(kernels))
objects := $(call variant,portable,$(kernels)) $(call variant,avx2,$(kernels)) \
           $(call variant,avx_vnni,$(dot)) $(call variant,avx512,$(wide)) \
           $(call variant,avx512_vnni,$(dot))
else
$(error SET must be neon or avx512)
endif
objects += $(call variant,common,$(filter-out %.isa.c,$(sources)))

.PHONY: all
.SECONDARY:
all: $(addprefix run-,$(tests))

run-%: $(out)/test_%
	$(runner) $<

$(out)/test_%: $(out)/common/tests/c/test_%.o $(out)/kernels.a
	$(compiler) -pthread -Wl,--gc-sections -o $@ $^ -lm

$(out)/kernels.a: $(objects)
	@rm -f $@
	@ar qcs $@ $^

# As in cmake/library.cmake.
contraction = -ffp-contract=$(if $(findstring /cpu/integer/,$<),off,fast)
emulation := -O1 -D__AVX2__ -D__AVX512F__ -isystem $(here)/avx512

define rule
$(out)/$(1)/%.o: %.c
	@mkdir -p $$(@D)
	@$(compiler) $(flags) $(2) -c -o $$@ $$<
endef
isa_rule = $(call rule,$(1),-DISA=$(1) $$(contraction) $(2))
$(eval $(call rule,common,-O1))
$(eval $(call isa_rule,portable,$(if $(runner),-O2,-O1)))
$(eval $(call isa_rule,neon_dot,-O2 -march=armv8.2-a+dotprod))
$(eval $(call isa_rule,avx2,-O1 -mavx2 -mfma))
$(eval $(call isa_rule,avx_vnni,-O1 -mavx2 -mfma -mavxvnni))
$(eval $(call isa_rule,avx512,$(emulation)))
$(eval $(call isa_rule,avx512_vnni,$(emulation) -D__AVX512VNNI__))

-include $(objects:.o=.d)
