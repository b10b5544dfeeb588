// Package tfevents encodes scalars as TensorBoard's event files.
//
// A file is a row of records, each one an Event message of TensorFlow's event.proto.
// The first gives the format's version. No event has a wall time, so the same scalars
// always make the same bytes, and a longer run's file begins with a shorter one's.
package tfevents

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/bits"

	"google.golang.org/protobuf/encoding/protowire"
)

// The numbers of the fields, each named after its message.
const (
	eventStep        = 2
	eventFileVersion = 3
	eventSummary     = 5
	summaryValue     = 1
	valueTag         = 1
	valueSimpleValue = 2
)

// Scalar is a point of the chart that its tag names.
type Scalar struct {
	Tag   string
	Value float32
}

// Header returns the start of a file.
func Header() []byte {
	return appendRecord(nil, appendBytes(nil, eventFileVersion, []byte("brain.Event:2")))
}

// AppendStep adds a step's scalars to a file.
func AppendStep(file []byte, step int, scalars ...Scalar) []byte {
	var summary []byte
	for _, scalar := range scalars {
		value := protowire.AppendTag(appendBytes(nil, valueTag, []byte(scalar.Tag)), valueSimpleValue, protowire.Fixed32Type)
		summary = appendBytes(summary, summaryValue, protowire.AppendFixed32(value, math.Float32bits(scalar.Value)))
	}
	event := protowire.AppendVarint(protowire.AppendTag(nil, eventStep, protowire.VarintType), uint64(step))
	return appendRecord(file, appendBytes(event, eventSummary, summary))
}

func appendBytes(message []byte, field protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, field, protowire.BytesType), content)
}

// appendRecord adds the event's length and then the event, each followed by its checksum.
func appendRecord(file, event []byte) []byte {
	for _, part := range [][]byte{binary.LittleEndian.AppendUint64(nil, uint64(len(event))), event} {
		file = binary.LittleEndian.AppendUint32(append(file, part...), maskedCRC(part))
	}
	return file
}

// maskedCRC is CRC-32C, rotated and offset as TFRecord files store it.
func maskedCRC(content []byte) uint32 {
	return bits.RotateLeft32(crc32.Checksum(content, crc32.MakeTable(crc32.Castagnoli)), -15) + 0xA282EAD8
}
