"""Merkle trees and signed notes, in the formats that other people's tools can verify."""
