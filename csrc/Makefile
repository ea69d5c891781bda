# The kernels as a plain C library, and the R-INLA plug-in, without Python.
#     make [CC=clang] [CFLAGS=...] [BUILD=folder]
#     make install [PREFIX=/usr/local]
include build.mk

BUILD = build
PREFIX = /usr/local

TARGET := $(shell $(CC) -dumpmachine)
ISAS = $(if $(findstring x86_64,$(TARGET)),$(X86_ISAS),$(OTHER_ISAS))
SHARED = $(if $(findstring apple,$(TARGET)),dylib,so)
DROP_UNUSED = $(if $(findstring apple,$(TARGET)),-dead_strip,--gc-sections)

# An archive knows its members by base name alone, so each object's name holds its whole path.
object = $(BUILD)/$(1)-$(subst /,-,$(2:.c=.o))
objects = $(foreach source,$(2),$(call object,$(1),$(source)))
CORE = $(call objects,common,$(SOURCES)) $(foreach isa,$(ISAS),$(call objects,$(isa),$(VECTOR_SOURCES)))
INLA = $(call objects,common,$(INLA_SOURCES))
EXTENSION = $(call objects,common,$(EXTENSION_SOURCES))
LIBRARIES = $(addprefix $(BUILD)/,libcenslik.a libcenslik.$(SHARED) libcenslik_inla.$(SHARED))

.PHONY: all extension-objects install clean
all: $(LIBRARIES)
extension-objects: $(EXTENSION) # to check that they compile; setup.py builds the extension

define compile
$(call object,$(1),$(2)): $(2) build.mk | $(BUILD)
	$$(CC) $$(FLAGS) -fPIC -DCENSLIK_EXPORT $(3) $$(CFLAGS) -MMD -MP -c $$< -o $$@
endef
$(foreach source,$(SOURCES) $(INLA_SOURCES) $(EXTENSION_SOURCES),\
    $(eval $(call compile,common,$(source))))
$(foreach isa,$(ISAS),$(foreach source,$(VECTOR_SOURCES),\
    $(eval $(call compile,$(isa),$(source),-DCENSLIK_ISA=$(isa) $(FLAGS_$(isa))))))

$(BUILD):
	mkdir -p $@

$(BUILD)/libcenslik.a: $(CORE)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/libcenslik.$(SHARED): $(CORE)
	$(CC) -shared $(CFLAGS) $(LDFLAGS) $^ -pthread -lm -o $@

$(BUILD)/libcenslik_inla.$(SHARED): $(INLA) $(CORE)
	$(CC) -shared $(CFLAGS) $(LDFLAGS) -Wl,$(DROP_UNUSED) $^ -pthread -lm -o $@

install: all
	mkdir -p "$(DESTDIR)$(PREFIX)/lib" "$(DESTDIR)$(PREFIX)/include"
	cp $(LIBRARIES) "$(DESTDIR)$(PREFIX)/lib"
	cp include/censlik.h "$(DESTDIR)$(PREFIX)/include"

OBJECTS = $(CORE) $(INLA) $(EXTENSION)
clean:
	rm -f $(LIBRARIES) $(OBJECTS) $(OBJECTS:.o=.d)

-include $(OBJECTS:.o=.d)
